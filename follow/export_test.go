package follow

// StartImpatient is Start with a limit on how long the database keeps changes for a follower that is stuck.
var StartImpatient = start

const MaxTexts = maxTexts

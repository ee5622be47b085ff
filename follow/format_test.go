package follow_test

// This sample is what format 5 stores; see docs/formats.md. Every release must pass with it as it is.
func testStoredFormat(s *shop) {
	s.setUp(s.config())
	s.exec("DELETE FROM levee_outbox_" + s.name)
	server := s.redis("EVAL", "return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')", 0).(string)
	s.redis("HSET", s.name+":follower:"+s.name, "holder", "GONEGONEGONEGONE", "until", "1798233152268578", "rules", "0476db7ab493 693070df6b2a",
		"current", "1798233147268578", "problem", "",
		"checkpoint", `{"position":"sqlite","versions":{"0476db7ab493":"a1fda6c63fac","693070df6b2a":"a1fda6c63fac"},"servers":["`+server+`"],"author":"GONEGONEGONEGONE"}`)
	r := s.reader()
	r.awaitFresh()
	s.exec("UPDATE product SET price = 1 WHERE id = 1", "DELETE FROM levee_outbox_"+s.name,
		"INSERT INTO levee_outbox_"+s.name+` (table_name, old_row, new_row) VALUES ('product', '{"id":1,"tenant_id":10}', '{"id":"1","tenant_id":null}')`)

	f := s.start(s.config())
	if r.followsByKey(f); f.Stats().Clears != 0 {
		s.Errorf("the checkpoint was not taken up; now there is %v", s.redis("HGETALL", s.name+":follower:"+s.name))
	}
}

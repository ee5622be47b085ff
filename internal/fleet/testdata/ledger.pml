/* The core of the ledger, for Spin: strict members never run more loads than the budget.
   model_test.go checks it at several sizes, and then without each rule in turn. By hand:

     spin -DNO_CANCEL -a ledger.pml && cc -O2 -DSAFETY -o pan pan.c && ./pan -m1000000
     spin -DNO_CANCEL -t ledger.pml      # prints the interleaving that pan found

   Time passes in ticks, and each time is kept as the ticks that are left until it. Any
   report or answer may take any time or be lost, so Redis may die for one member or for all.

   The model leaves policy open. Where the ledger works out a fair seat or grant, the model
   takes any that the ledger's limits allow, and members report whenever they like. It has
   no lost roster, override, format-1 process or clock drift, and a cancelled load ends at once. */

#ifndef MEMBERS
#define MEMBERS 2
#endif
#ifndef BUDGET
#define BUDGET 1
#endif
#ifndef TERM
#define TERM 1
#endif
#define FALLBACK (TERM + 1)

/* Each of these multiplies the states, so they are off unless they are defined:
     HALVES  a seat may be half of a permit, which is on shift in every other tick
     DEATH   a silent member is presumed dead
     LATE    a report that its member has given up on may still arrive */
#ifdef DEATH
#define DEAD (FALLBACK + 1)
#else
#define DEAD TERM
#endif

#define min(a, b) ((a) < (b) -> (a) : (b))
#define max(a, b) ((a) > (b) -> (a) : (b))
#define countDown(t) t = (t > 0 -> t - 1 : 0)

/* What rights.go keeps. A set of halves is a mask, with a bit for each shift. */
typedef Rights {
  byte whole, half; /* the seat */
  byte kept;        /* keptWhole */
  byte grant;
  byte cover[TERM]; /* cover[i] loads may run for more than i ticks */
  byte grantLeft, fallbackLeft, seatLeft;
  /* The member is as busy as it may be: a load starts as soon as there is a permit for it.
     An idler one would report the same permits, and run less. */
  byte running;
  bit known;   /* it has been answered since it last stopped */
  bit unseated /* its seat has ended since it sent the report that is on its way */
}

/* A report, or the answer that has taken its place. */
mtype = { report, answer };
typedef Message {
  mtype kind;
  byte age; /* since the report was sent */
  byte whole, half;
  byte permits, held, promise; /* in a report */
  byte grant, covered          /* in an answer */
}

/* What ledger/entry.lua keeps. A member that is not in the roster has all zeros. */
typedef Entry {
  byte whole, halves, held;
  byte grant; /* as much of it as is on the seat */
  byte promise;
  byte life /* DEAD when the member has just reported */
}

Rights rights[MEMBERS];
Message wire[MEMBERS];
Entry entry[MEMBERS];
Message late; /* only member 0 has late reports, as the members are alike */
bit shift;

/* These are used within one d_step, and are no part of the state. */
hidden int i, j, limit, keep, total, counted, held, reclaimed, returning, wholes, room;
hidden int first, second, firstAway, secondAway;

inline clear(m) {
  m.kind = 0; m.age = 0; m.whole = 0; m.half = 0;
  m.permits = 0; m.held = 0; m.promise = 0; m.grant = 0; m.covered = 0
}

/* These two zero what can no longer matter, so that states which differ only in it are one. */
inline tidyEntry(e) {
  e.promise = (e.whole || e.halves -> e.promise : 0);
#ifdef DEATH
  e.life = (e.whole || e.halves || e.held -> e.life : 0)
#else
  e.life = (e.held > e.whole -> e.life : 0)
#endif
}

inline tidyMessage(m) {
#ifndef NO_TERM_FROM_SENDING
  if
  :: m.age >= TERM -> m.covered = 0; m.grant = min(m.grant, m.whole)
  :: else
  fi;
#endif
#ifndef DEATH
  m.age = (m.kind == answer && m.covered == 0 && m.grant <= m.whole -> TERM : m.age);
#endif
  skip
}

/* ---- A member: rights.go and account.go ---- */

#if defined(DEATH) && !defined(NO_STRICT_STOP)
#define hasStopped(r) (r.seatLeft == 0)
#else
#define hasStopped(r) false
#endif

/* rights.plan: sets limit and keep. */
inline plan(r) {
  limit = (r.grantLeft > 0 -> r.grant : min(r.grant, r.whole));
  keep = max(r.kept, r.cover[0]);
  if
  :: r.fallbackLeft == 0 && r.whole > 0 -> limit = max(limit, r.whole)
#ifdef NO_SHIFTS
  :: r.fallbackLeft == 0 && r.half -> limit = max(limit, 1)
#else
  :: r.fallbackLeft == 0 && (r.half & (1 << shift)) -> limit = max(limit, 1)
#endif
  :: else
  fi;
  if
  :: hasStopped(r) -> limit = 0; keep = 0
  :: else
  fi
}

/* Member.step: cancels the loads beyond keep, and starts loads up to the limit. */
inline step(r) {
#ifndef NO_FORFEIT
  /* account.forgetEndedSeat */
  if
  :: hasStopped(r) && r.known -> r.whole = 0; r.half = 0; r.kept = 0; r.grant = 0; r.known = false; r.unseated = true
  :: else
  fi;
#endif
  plan(r);
#ifndef NO_CANCEL
  r.running = min(r.running, keep);
#endif
  r.kept = max(min(r.kept, r.running), r.whole);
  r.running = max(r.running, limit);
  if
  :: r.grantLeft == 0 || r.grant <= r.whole -> r.grantLeft = 0; r.grant = min(r.grant, r.whole)
  :: else
  fi
}

inline checkBudget() {
  total = 0;
  for (j : 0 .. MEMBERS - 1) { total = total + rights[j].running }
  assert(total <= BUDGET)
}

/* account.report */
inline send(r, m) {
  plan(r);
  m.kind = report; m.permits = limit; r.unseated = false;
#ifdef NO_RUNNING_COUNTS
  m.held = limit;
#else
  m.held = r.running;
#endif
#ifdef NO_KEPT_SEAT
  m.whole = r.whole;
#else
  m.whole = r.kept;
#endif
  m.half = (m.whole > 0 -> 0 : r.half);
#ifdef NO_PROMISE_BY_ANSWER
  m.promise = FALLBACK
#else
  m.promise = r.fallbackLeft
#endif
}

/* rights.take. The member may decline to renew its promise, as when the answer is slow. */
inline take(r, m, renews) {
  if
  :: renews -> r.fallbackLeft = FALLBACK
#ifndef NO_WAIT_FOR_NEW_SEAT
  :: m.whole != r.whole || m.half != r.half -> r.fallbackLeft = FALLBACK
#endif
  :: else
  fi;
#ifdef NO_TERM_FROM_SENDING
  m.age = 0;
#endif
  r.grantLeft = max(TERM - m.age, 0);
  for (i : 0 .. TERM - 1) {
    r.cover[i] = (i < r.grantLeft -> max(r.cover[i], m.covered) : r.cover[i])
  }
#ifdef DEATH
  r.seatLeft = DEAD - m.age; r.known = true;
#endif
  r.grant = m.grant; r.whole = m.whole; r.half = m.half;
  r.kept = max(r.kept, r.whole);
  step(r)
}

/* ---- The ledger: entry.lua, report.lua, seat.lua and grant.lua ---- */

#ifdef NO_AWAY
#define isAway(e) false
#elif defined(NO_TERM_OF_NOTICE)
#define isAway(e) (e.promise == 0)
#else
#define isAway(e) (e.promise < TERM)
#endif

/* addToTotals, for all members but one. */
inline totalOthers(me) {
  held = 0; reclaimed = 0; returning = 0; wholes = 0;
  first = 0; second = 0; firstAway = 0; secondAway = 0;
  for (j : 0 .. MEMBERS - 1) {
    if
    :: j != me ->
      held = held + entry[j].held;
      wholes = wholes + entry[j].whole;
      first = first + (entry[j].halves & 1);
      second = second + (entry[j].halves >> 1);
      if
      :: isAway(entry[j]) ->
        reclaimed = reclaimed + max(entry[j].whole - entry[j].held, 0);
        returning = returning + entry[j].whole - entry[j].grant;
#ifndef NO_AWAY_HALVES
        firstAway = firstAway + (entry[j].halves & 1);
        secondAway = secondAway + (entry[j].halves >> 1)
#endif
      :: else
      fi
    :: else
    fi
  }
}

/* entryAsReported */
inline noteReport(e, m) {
  e.whole = m.whole; e.halves = m.half; e.held = m.held; e.promise = m.promise; e.life = DEAD
}

/* The permits that all seats come to, with one member's given here. A first half and a
   second one share a permit. */
#define seatsWith(w, h) (wholes + w + max(first + ((h) & 1), second + ((h) >> 1)))

/* Answers a report, which m then holds the answer to. The ledger would like to give the
   seat (w, h) and the grant g, and gives what it can of them. */
inline answerReport(me, e, m, w, h, g) {
  noteReport(e, m);
  totalOthers(me);

  /* chooseSeat: a seat may stay or shrink, and grows only into what is free. */
  if
  :: w <= e.whole && (h == 0 || h == e.halves || e.whole > 0)
  :: w > e.whole && seatsWith(w, 0) <= BUDGET
  :: h != 0 && seatsWith(0, e.halves | h) <= BUDGET
  :: else -> w = m.whole; h = m.half
  fi;

  /* permitsInUse counts the member's own half too, if it is away. */
  if
  :: isAway(e) ->
#ifndef NO_AWAY_HALVES
    firstAway = firstAway + (e.halves & 1); secondAway = secondAway + (e.halves >> 1)
#else
    skip
#endif
  :: else
  fi;
  room = BUDGET - held - reclaimed - max(firstAway, secondAway);

  /* reserveSeat */
#ifdef NO_SEAT_HANDOVER
  e.whole = w; e.halves = h;
#else
  e.whole = max(e.whole, w);
  e.halves = (e.whole > 0 -> 0 : e.halves | h);
#endif

  /* chooseGrant: without room, a member keeps the permits that it has on its own seat. */
#ifdef NO_ROOM_FOR_NEW_SEAT
  counted = w;
#else
  counted = min(w, m.whole);
#endif
  counted = min(m.permits, counted);
  counted = max(counted, room);
  m.grant = min(g, counted);
#ifdef NO_GRANT_HANDOVER
  e.held = max(m.grant, (m.held > m.permits -> m.held : 0));
#else
  e.held = max(e.held, m.grant);
#endif
  e.grant = min(m.grant, e.whole);

  /* Loads lose their cover if they are in the way of a seat that its owner may return to.
     That is all of the seat that the owner has no grant for: what it is counted as holding
     may come from a slow report, and have ended long ago. */
#ifdef NO_UNCOVERING
  returning = 0;
#elif defined(NO_DOUBT_OF_HELD)
  returning = reclaimed + max(firstAway, secondAway);
#else
  returning = returning + max(firstAway, secondAway);
#endif
  counted = max(e.held - room, 0);
  counted = min(counted, returning);
  m.covered = max(e.held - counted, 0);

  m.kind = answer; m.whole = w; m.half = h; m.permits = 0; m.held = 0; m.promise = 0;
  tidyEntry(e); tidyMessage(m)
}

/* ---- What may happen ---- */

inline choose(w, h, g) {
  if
  :: w = 0
  :: w = 1
  :: BUDGET > 1 -> w = 2
#ifdef HALVES
  :: h = 1
  :: h = 2
#endif
  fi;
  if
  :: g = 0
  :: g = 1
  :: BUDGET > 1 -> g = 2
  fi
}

#define mine rights[_pid]
#define sent wire[_pid]

active [MEMBERS] proctype member() {
  byte w, h, g;
  do
  :: d_step { !sent.kind -> send(mine, sent); printf("%d reports seat %d, half %d, %d permits, %d held\n", _pid, sent.whole, sent.half, sent.permits, sent.held) }
  :: atomic {
      sent.kind == report -> choose(w, h, g);
      d_step {
        answerReport(_pid, entry[_pid], sent, w, h, g);
        printf("ledger answers %d: seat %d, half %d, grant %d, covered %d\n", _pid, w, h, sent.grant, sent.covered);
#ifndef NO_SEQUENCE
        if
        :: _pid == 0 -> clear(late) /* it would be refused from now on */
        :: else
        fi;
#endif
        w = 0; h = 0; g = 0
      }
    }
  :: atomic {
#ifdef NO_LATE_ANSWER_DROPPED
      sent.kind == answer ->
#else
      sent.kind == answer && !mine.unseated ->
#endif
      if
      :: g = true
      :: g = false
      fi;
      d_step { printf("%d takes the answer, renews %d\n", _pid, g); take(mine, sent, g); clear(sent); g = 0; checkBudget() }
    }
  :: d_step { sent.kind -> printf("%d gives up on its report\n", _pid); clear(sent) }
  :: d_step { mine.running > 0 -> printf("a load of %d ends\n", _pid); mine.running--; step(mine) }
#ifdef LATE
  :: d_step {
      _pid == 0 && sent.kind == report && !late.kind -> printf("0 gives up on its report, which is still on its way\n");
      late.kind = report; late.whole = sent.whole; late.half = sent.half;
      late.permits = sent.permits; late.held = sent.held; late.promise = sent.promise;
      clear(sent)
    }
  :: atomic {
      _pid == 0 && late.kind -> choose(w, h, g);
      d_step { printf("the late report arrives\n"); answerReport(0, entry[0], late, w, h, g); clear(late); w = 0; h = 0; g = 0 }
    }
#endif
  od
}

inline ageRights(r) {
#ifndef NO_TERM
  countDown(r.grantLeft);
  for (j : 1 .. TERM - 1) { r.cover[j - 1] = r.cover[j] }
  r.cover[TERM - 1] = 0;
#endif
  countDown(r.fallbackLeft);
  countDown(r.seatLeft);
  step(r)
}

/* sweep */
inline ageEntry(e) {
  countDown(e.promise);
  countDown(e.life);
  if
  :: e.life <= DEAD - TERM -> e.held = min(e.held, e.whole)
  :: else
  fi;
#ifdef DEATH
  if
  :: e.life == 0 -> e.whole = 0; e.halves = 0; e.held = 0; e.grant = 0
  :: else
  fi;
#endif
  tidyEntry(e)
}

active proctype time() {
  do
  :: d_step {
      printf("tick\n");
#ifdef HALVES
      shift = !shift;
#endif
      for (i : 0 .. MEMBERS - 1) {
        ageRights(rights[i]);
        ageEntry(entry[i]);
        wire[i].age = (wire[i].kind -> min(wire[i].age + 1, DEAD) : 0);
        countDown(wire[i].promise);
        tidyMessage(wire[i])
      }
      countDown(late.promise);
      checkBudget()
    }
  od
}

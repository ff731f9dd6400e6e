#include "base/units.h"
#include "http/budget.h"
#include "http/ring.h"
#include "unit.h"

enum { CONNECTIONS = 256, DEAD = 1, HEALTHY = 2 };

static const char flows[100];

struct crowd {
    struct budget_claim claims[1024];
    const struct budget_claim *running[1024];
    size_t count;
};

/* Starts such requests until one has to wait, and returns how many did not. */
static size_t flood(struct crowd *crowd, struct budget_claim claim)
{
    size_t before = crowd->count;
    while ((claim.lane = budget_admit(&claim, crowd->running, crowd->count, CONNECTIONS))) {
        assert_true(crowd->count < ARRAY_LEN(crowd->claims));
        crowd->claims[crowd->count] = claim;
        crowd->running[crowd->count] = &crowd->claims[crowd->count];
        crowd->count++;
    }
    return crowd->count - before;
}

static struct budget_claim claim_of(int flow, enum priority priority, int64_t bytes)
{
    return (struct budget_claim){&flows[flow], HEALTHY, priority, .units = budget_units(bytes)};
}

TEST(fewer_requests_go_at_once_the_larger_they_are)
{
    static const int64_t cases[][2] = {
        {0, 256}, {64 * KIB, 256}, {110 * KIB, 128}, {MIB, 16}, {5 * GIB, 16}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(flood(&(struct crowd){0}, claim_of(0, PRIORITY_NORMAL, cases[i][0])),
                         cases[i][1]);
    }
    assert_int_equal(budget_connections(1024), 128);
    assert_int_equal(budget_connections(UINT64_MAX), 256);
    assert_int_equal(budget_connections(0), 4);
}

TEST(each_priority_leaves_room_for_the_one_above)
{
    struct crowd crowd = {0};
    assert_int_equal(flood(&crowd, claim_of(0, PRIORITY_BACKGROUND, GIB)), 12);
    assert_int_equal(flood(&crowd, claim_of(1, PRIORITY_BACKGROUND, 0)), 0);
    assert_int_equal(flood(&crowd, claim_of(2, PRIORITY_NORMAL, GIB)), 4);
    assert_int_equal(flood(&crowd, claim_of(3, PRIORITY_URGENT, GIB)), BUDGET_URGENT_RESERVE);
}

TEST(no_flow_is_starved_and_no_number_of_flows_takes_the_urgent_reserve)
{
    struct crowd crowd = {0};
    assert_int_equal(flood(&crowd, claim_of(0, PRIORITY_URGENT, 0)), 256 + BUDGET_URGENT_RESERVE);
    assert_int_equal(flood(&crowd, claim_of(1, PRIORITY_NORMAL, GIB)), 1);
    assert_int_equal(flood(&crowd, claim_of(2, PRIORITY_BACKGROUND, GIB)), 1);

    crowd.count = 0;
    for (int flow = 0; flow < 99; flow++) {
        flood(&crowd, claim_of(flow, PRIORITY_NORMAL, 0));
    }
    assert_int_equal(crowd.count, 256 + BUDGET_FLOW_RESERVE);
    assert_int_equal(flood(&crowd, claim_of(99, PRIORITY_URGENT, 0)), BUDGET_URGENT_RESERVE);
}

TEST(a_dead_server_holds_up_only_its_own_requests)
{
    struct crowd crowd = {0};
    struct budget_claim doomed = claim_of(0, PRIORITY_NORMAL, 0);
    doomed.host = DEAD;
    doomed.is_silent = true;
    assert_int_equal(flood(&crowd, doomed), 256);
    assert_int_equal(flood(&crowd, claim_of(1, PRIORITY_NORMAL, 0)), 256);
}

TEST(a_slow_disk_holds_up_only_its_own_flow_and_lower_priorities)
{
    struct crowd crowd = {0};
    struct budget_claim slow = claim_of(0, PRIORITY_NORMAL, GIB);
    slow.is_paused = true;
    assert_int_equal(flood(&crowd, slow), 16);
    assert_int_equal(flood(&crowd, claim_of(1, PRIORITY_BACKGROUND, GIB)), 1);
    assert_int_equal(flood(&crowd, claim_of(2, PRIORITY_NORMAL, GIB)), 16);
}

TEST(stuck_requests_give_way_but_cannot_take_every_descriptor)
{
    struct crowd crowd = {0};
    assert_int_equal(flood(&crowd, claim_of(0, PRIORITY_NORMAL, GIB)), 16);
    for (size_t paused = 0; paused < 2 * CONNECTIONS; paused++) {
        crowd.claims[paused].is_paused = crowd.claims[paused].is_silent = true;
        flood(&crowd, claim_of(0, PRIORITY_NORMAL, GIB));
    }
    assert_int_equal(crowd.count, 2 * CONNECTIONS + 1);
}

TEST(rings_beyond_the_allowance_are_narrow)
{
    static struct ring rings[300];
    for (int round = 0; round < 2; round++) {
        size_t wide_bytes = 0;
        for (struct ring *ring = rings; ring < rings + ARRAY_LEN(rings); ring++) {
            ring_init(ring, GIB);
            wide_bytes += ring->capacity == RING_NARROW_BYTES ? 0 : ring->capacity;
        }
        assert_int_equal(wide_bytes, RING_ALLOWANCE_BYTES);
        for (struct ring *ring = rings; ring < rings + ARRAY_LEN(rings); ring++) {
            ring_done(ring);
        }
    }
    ring_trim();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fewer_requests_go_at_once_the_larger_they_are),
        cmocka_unit_test(each_priority_leaves_room_for_the_one_above),
        cmocka_unit_test(no_flow_is_starved_and_no_number_of_flows_takes_the_urgent_reserve),
        cmocka_unit_test(a_dead_server_holds_up_only_its_own_requests),
        cmocka_unit_test(a_slow_disk_holds_up_only_its_own_flow_and_lower_priorities),
        cmocka_unit_test(stuck_requests_give_way_but_cannot_take_every_descriptor),
        cmocka_unit_test(rings_beyond_the_allowance_are_narrow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

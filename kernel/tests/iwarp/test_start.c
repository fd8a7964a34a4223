// SPDX-License-Identifier: GPL-2.0-only
/* Starting and stopping the ll2 connections. */

#include "harness.h"

/* The steps in one turn of the loops that allocate endpoints and buffers. */
#define LOOP_STEPS 3

TEST(start_and_stop)
{
	const struct qed_ll2_acquire_data_inputs *mpa;
	int round;

	for (round = 0; round < 2; round++) {
		mpa = ll2_settings(LL2_MPA);
		CHECK_EQ(mpa->conn_type, QED_LL2_TYPE_IWARP);
		CHECK_EQ(mpa->mtu, TEST_MTU);
		CHECK_EQ(mpa->tx_dest, QED_LL2_TX_DEST_LB);
		CHECK_EQ(mpa->tx_max_bds_per_packet, 3);
		CHECK_EQ(mpa->rx_num_desc, 2 * ll2_settings(LL2_OOO)->rx_num_desc);
		CHECK_EQ(ll2_buffers_away(LL2_MPA), 0);
		CHECK_EQ(ll2_buffers_away(LL2_SYN), 0);

		/* One FPDU is through, and one is in the transmit ring. */
		peer_write(peers, 100);
		peer_send_rest(peers);
		peers_check_done();
		peer_write(peers, 100);
		peer_send_rest(peers);
		peer_restart(peers);

		device_stop();
		device_check_idle();
		CHECK_EQ(device_start(), 0);
	}
}

/* Whether @step of a start is in a loop, and not in its first two or last turns. */
static bool repeats(const struct steps *start, int step)
{
	const unsigned long *caller = &start->caller[step];

	return step >= 2 * LOOP_STEPS && step + LOOP_STEPS < start->count &&
	       *caller == caller[-2 * LOOP_STEPS] &&
	       *caller == caller[-LOOP_STEPS] && *caller == caller[LOOP_STEPS];
}

static void fail_start_at(int step)
{
	steps.count = 0;
	steps.failing = step;
	check(device_start() < 0, "start ignored a failure in %pS",
	      (void *)steps.caller[step]);
	steps.failing = -1;
	device_check_idle();
}

TEST(first_start_fails)
{
	int last_step = steps.count - 1;

	device_stop();
	device_probe();
	fail_start_at(last_step);
	fail_start_at(2 * LOOP_STEPS);
	CHECK_EQ(device_start(), 0);
}

/* As when qedr is loaded again. The last steps allocate the MPA state. */
TEST(second_start_fails)
{
	int before_mpa_state = steps.count - 4;

	device_stop();
	fail_start_at(before_mpa_state);
	CHECK_EQ(device_start(), 0);
}

TEST(start_fails_at_each_step)
{
	static struct steps start;
	int step;

	start = steps;
	check(start.count < MAX_STEPS, "a start has %d steps", start.count);
	device_stop();

	for (step = 0; step < start.count; step++)
		if (!repeats(&start, step))
			fail_start_at(step);
	CHECK_EQ(device_start(), 0);
}

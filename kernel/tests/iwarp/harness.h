/* SPDX-License-Identifier: GPL-2.0-only */
/* What the tests of qed_iwarp.c have in place of the rest of qed. */

#ifndef HARNESS_H
#define HARNESS_H

#include <linux/module.h>
#if __has_include(<linux/unaligned.h>)
#include <linux/unaligned.h>
#else
#include <asm/unaligned.h>
#endif
#include "qed_cxt.h"
#include "qed_hw.h"
#include "qed_ll2.h"
#include "qed_ooo.h"
#include "qed_rdma.h"
#include "qed_sp.h"

/* main.c: choosing and running a test */

struct test {
	void (*run)(void);
};

extern const struct kernel_param_ops choose_test;

/* Each test is a module parameter. vm-test finds them by this macro's name. */
#define TEST(name)						\
	static void name(void);					\
	static struct test name##_test = { name };		\
	module_param_cb(name, &choose_test, &name##_test, 0);	\
	static void name(void)

/* Fails the test, and ends it as soon as it is outside the driver's tasklet. */
__printf(2, 3) void check(bool ok, const char *format, ...);
void check_equal(long found, long wanted, const char *what, const char *where);

#define CHECK_EQ(found, wanted) \
	check_equal(found, wanted, #found, __FILE__ ":" __stringify(__LINE__))

/* driver.c: what the driver's allocations and locks are watched with */

/* The driver's allocations that are not yet freed. DMA addresses are virtual. */
extern int live_allocations;

/* Called wherever another CPU could take iw_lock, if set. */
extern void (*other_cpu)(void);
void let_other_cpu_run(void);

/* How often the listeners or endpoints were searched without iw_lock. */
extern int unlocked_walks;

/* device.c: the adapter's life, and faults in it */

#define TEST_MTU	1500
#define FIRST_CID	0x40
#define MAX_STEPS	16384

extern struct qed_hwfn *hwfn;
extern const u8 local_mac[ETH_ALEN];

/* Every call that can fail is a step. The one numbered @failing does. */
extern struct steps {
	int count;
	int failing;
	unsigned long caller[MAX_STEPS];
} steps;

bool step_fails(unsigned long caller);

void device_probe(void);
int device_start(void);
void device_stop(void);
void device_check_idle(void);

/* ll2.c: the three ll2 connections */

#define PLACEMENT_OFFSET 2

enum ll2_role { LL2_SYN, LL2_OOO, LL2_MPA, LL2_ROLES };

/* Looks at a frame when the adapter reads it. */
typedef void (*ll2_sink)(const struct qed_ll2_tx_pkt_info *info,
			 const u8 *frame, int length);

int ll2_connections(void);
const struct qed_ll2_acquire_data_inputs *ll2_settings(enum ll2_role role);
int ll2_buffers_away(enum ll2_role role);
void ll2_limit_tx(enum ll2_role role, int bds);
void ll2_receive(enum ll2_role role, const void *frame, int length,
		 struct qed_ll2_comp_rx_data *cqe);
void ll2_flush(u32 cid);
bool ll2_complete_one(enum ll2_role role, ll2_sink sink);
int ll2_complete_all(enum ll2_role role, ll2_sink sink);

/* firmware.c: slow-path commands and events */

/* A TCP connection that the driver has handed to the firmware. */
struct offload {
	struct iwarp_tcp_offload_ramrod_data ramrod;
	u32 cid;
};

extern struct commands {
	int offloads;
	struct offload last;
	int rejects;
} commands;

void firmware_event(const struct offload *connection, u8 event, u8 status);
void firmware_store_mpa(const struct offload *connection, u8 revision,
			const void *data, u16 length);
void firmware_clean_cid(const struct offload *connection);

/* peer.c: the far end of connections that carry FPDUs */

#define PEERS		4
#define FPDU_SIZE(ulpdu) (ALIGN(2 + (ulpdu), 4) + 4)

enum segment_flags {
	/* The segment reaches the right edge of the receive window. */
	RIGHT_EDGE = 1,
	/* It begins with an FPDU that the firmware has dealt with. */
	AFTER_ALIGNED = 2,
};

struct peer {
	u8 stream[16384];
	int written;
	int sent;
	/* How much came back to the adapter, as whole FPDUs. */
	int delivered;
	int right_edges;
};

extern struct peer peers[PEERS];

void peer_write(struct peer *peer, u16 ulpdu_length);
void peer_send(struct peer *peer, int length, enum segment_flags flags);
void peer_send_rest(struct peer *peer);
void peer_send_as(u32 cid, struct peer *peer, int length,
		  enum segment_flags flags);
void peer_flush(struct peer *peer);
void peer_restart(struct peer *peer);
bool peers_complete_one(void);
void peers_complete_all(void);
void peers_check_done(void);

#endif

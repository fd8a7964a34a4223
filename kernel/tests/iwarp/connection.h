/* SPDX-License-Identifier: GPL-2.0-only */
/* Setting up connections: the peer's SYNs, and qedr's part as the listener. */

#ifndef CONNECTION_H
#define CONNECTION_H

#include <linux/tcp.h>
#include "harness.h"

#define PORT 7174

struct address {
	enum qed_tcp_ip_version version;
	u32 ip[4];
	u16 port;
	u16 vlan;
};

extern const struct address local_v4, local_v6, any_v4, any_v6;

struct syn {
	u8 frame[80] __aligned(4);
	int length;
	/* Where the IP header, its protocol field and the TCP header are. */
	int ip, protocol, tcp;
	struct qed_ll2_comp_rx_data cqe;
};

/* What an upper layer was told, through record_event(). */
struct events {
	int count;
	enum qed_iwarp_event_type type;
	int status;
	struct qed_iwarp_cm_info info;
	void *ep;
};

struct listener {
	/* NULL once qed_iwarp_destroy_listen() has returned. */
	void *handle;
	struct events events;
};

int record_event(void *events, struct qed_iwarp_cm_event_params *params);

void listen_on(struct listener *listener, struct address address);
void stop_listening(struct listener *listener);

struct syn make_syn(struct address to);
int send_syn(const struct syn *syn);

struct offload open_half(struct address to);
void time_out(const struct offload *connection);
void request_mpa(const struct offload *connection, u8 revision,
		 const void *data, u16 length);
void reject(struct listener *listener);
void finish_reject(const struct offload *connection);

void check_taken(struct address to, struct listener *listener);
void check_returned(struct address to);

#endif

// SPDX-License-Identifier: GPL-2.0-only
/* Setting up connections: the peer's SYNs, and qedr's part as the listener. */

#include <linux/if_vlan.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include "connection.h"

#define REMOTE_PORT	40000
#define VLAN_PRIORITY	(3 << VLAN_PRIO_SHIFT)

const struct address local_v4 = { QED_TCP_IPV4, { 0x7f000001 }, PORT };
const struct address local_v6 = { QED_TCP_IPV6, { 0, 0, 0, 1 }, PORT };
const struct address any_v4 = { QED_TCP_IPV4, {}, PORT };
const struct address any_v6 = { QED_TCP_IPV6, {}, PORT };

static const u32 remote_ip[4] = { 0x7f000009 };
static const struct syn *last_syn;

int record_event(void *context, struct qed_iwarp_cm_event_params *params)
{
	struct events *events = context;

	events->count++;
	events->type = params->event;
	events->status = params->status;
	events->info = *params->cm_info;
	events->ep = params->ep_context;
	return 0;
}

static int listener_event(void *context,
			  struct qed_iwarp_cm_event_params *params)
{
	struct listener *listener = context;

	/* This one follows a reject, and is about qedr's endpoint. */
	if (params->event == QED_IWARP_EVENT_PASSIVE_COMPLETE && !listener)
		return 0;

	let_other_cpu_run();
	check(listener->handle, "a destroyed listener was called");
	return record_event(&listener->events, params);
}

void listen_on(struct listener *listener, struct address address)
{
	struct qed_iwarp_listen_in in = {
		.event_cb = listener_event,
		.cb_context = listener,
		.ip_version = address.version,
		.port = address.port,
		.vlan = address.vlan,
	};
	struct qed_iwarp_listen_out out;

	memcpy(in.ip_addr, address.ip, sizeof(in.ip_addr));
	CHECK_EQ(qed_iwarp_create_listen(hwfn, &in, &out), 0);
	*listener = (struct listener){ .handle = out.handle };
}

void stop_listening(struct listener *listener)
{
	CHECK_EQ(qed_iwarp_destroy_listen(hwfn, listener->handle), 0);
	listener->handle = NULL;
}

static void write_ipv4(struct syn *syn, struct address to)
{
	struct iphdr *ip = (struct iphdr *)(syn->frame + syn->ip);

	ip->version = 4;
	ip->ihl = sizeof(*ip) / 4;
	ip->tot_len = htons(sizeof(*ip) + sizeof(struct tcphdr));
	ip->saddr = htonl(remote_ip[0]);
	ip->daddr = htonl(to.ip[0]);
	syn->protocol = &ip->protocol - syn->frame;
	syn->tcp = syn->ip + sizeof(*ip);
}

static void write_ipv6(struct syn *syn, struct address to)
{
	struct ipv6hdr *ip = (struct ipv6hdr *)(syn->frame + syn->ip);

	ip->version = 6;
	ip->payload_len = htons(sizeof(struct tcphdr));
	cpu_to_be32_array(ip->saddr.s6_addr32, remote_ip, 4);
	cpu_to_be32_array(ip->daddr.s6_addr32, to.ip, 4);
	syn->protocol = &ip->nexthdr - syn->frame;
	syn->tcp = syn->ip + sizeof(*ip);
}

struct syn make_syn(struct address to)
{
	bool is_v4 = to.version == QED_TCP_IPV4;
	struct syn syn = { .ip = to.vlan ? VLAN_ETH_HLEN : ETH_HLEN };
	struct vlan_ethhdr *eth = (struct vlan_ethhdr *)syn.frame;
	struct tcphdr *tcp;

	memcpy(eth->h_dest, local_mac, ETH_ALEN);
	if (to.vlan) {
		eth->h_vlan_proto = htons(ETH_P_8021Q);
		eth->h_vlan_TCI = htons(VLAN_PRIORITY | to.vlan);
	}
	put_unaligned_be16(is_v4 ? ETH_P_IP : ETH_P_IPV6,
			   syn.frame + syn.ip - sizeof(__be16));
	(is_v4 ? write_ipv4 : write_ipv6)(&syn, to);
	syn.frame[syn.protocol] = IPPROTO_TCP;

	tcp = (struct tcphdr *)(syn.frame + syn.tcp);
	tcp->source = htons(REMOTE_PORT);
	tcp->dest = htons(to.port);
	tcp->doff = sizeof(*tcp) / 4;
	tcp->syn = 1;
	syn.length = syn.tcp + sizeof(*tcp);
	SET_FIELD(syn.cqe.parse_flags,
		  PARSING_AND_ERR_FLAGS_L4CHKSMWASCALCULATED, 1);
	return syn;
}

static void take_returned(const struct qed_ll2_tx_pkt_info *info,
			  const u8 *frame, int length)
{
	CHECK_EQ(info->tx_dest, QED_LL2_TX_DEST_LB);
	CHECK_EQ(length, last_syn->length);
	check(!memcmp(frame, last_syn->frame, length), "the SYN was changed");
}

/* Sends @syn, and returns how often it came back to the chip, unchanged. */
int send_syn(const struct syn *syn)
{
	struct qed_ll2_comp_rx_data cqe = syn->cqe;

	last_syn = syn;
	ll2_receive(LL2_SYN, syn->frame, syn->length, &cqe);
	return ll2_complete_all(LL2_SYN, take_returned);
}

/* Sends a SYN, which the driver must hand to the firmware. */
struct offload open_half(struct address to)
{
	const struct tcp_offload_params_opt2 *tcp = &commands.last.ramrod.tcp;
	const struct syn syn = make_syn(to);
	int i, offloads = commands.offloads;
	const void *tcp_header;

	CHECK_EQ(send_syn(&syn), 0);
	CHECK_EQ(commands.offloads, offloads + 1);

	CHECK_EQ(tcp->connect_mode, TCP_CONNECT_PASSIVE);
	CHECK_EQ(tcp->ip_version, to.version);
	CHECK_EQ(le16_to_cpu(tcp->vlan_id), to.vlan);
	CHECK_EQ(le16_to_cpu(tcp->local_port), to.port);
	CHECK_EQ(le16_to_cpu(tcp->remote_port), REMOTE_PORT);
	for (i = 0; i < 4; i++) {
		CHECK_EQ(le32_to_cpu(tcp->local_ip[i]), to.ip[i]);
		CHECK_EQ(le32_to_cpu(tcp->remote_ip[i]), remote_ip[i]);
	}

	tcp_header = (void *)HILO_64(tcp->syn_phy_addr_hi, tcp->syn_phy_addr_lo);
	CHECK_EQ(le16_to_cpu(tcp->syn_ip_payload_length), sizeof(struct tcphdr));
	check(!memcmp(tcp_header, syn.frame + syn.tcp, sizeof(struct tcphdr)),
	      "the firmware was not shown the SYN's TCP header");
	return commands.last;
}

/* Ends a half-open connection whose peer has gone quiet. */
void time_out(const struct offload *connection)
{
	firmware_event(connection, IWARP_EVENT_TYPE_ASYNC_CONNECT_COMPLETE,
		       IWARP_CONN_ERROR_TCP_CONNECT_TIMEOUT);
	firmware_clean_cid(connection);
}

/* Completes the TCP handshake, with an MPA request that carries @data. */
void request_mpa(const struct offload *connection, u8 revision,
		 const void *data, u16 length)
{
	firmware_store_mpa(connection, revision, data, length);
	firmware_event(connection, IWARP_EVENT_TYPE_ASYNC_CONNECT_COMPLETE,
		       RDMA_RETURN_OK);
}

/* Rejects the last request that @listener was given. */
void reject(struct listener *listener)
{
	struct qed_iwarp_reject_in in = { .ep_context = listener->events.ep };

	CHECK_EQ(qed_iwarp_reject(hwfn, &in), 0);
}

/* The firmware's answer to a reject. */
void finish_reject(const struct offload *connection)
{
	firmware_event(connection, IWARP_EVENT_TYPE_ASYNC_MPA_HANDSHAKE_COMPLETE,
		       IWARP_CONN_ERROR_MPA_ERROR_REJECT);
	firmware_clean_cid(connection);
}

/* Checks that a connection to @to is offered to @listener, and ends it. */
void check_taken(struct address to, struct listener *listener)
{
	int events = listener->events.count, away = ll2_buffers_away(LL2_SYN);
	struct offload connection = open_half(to);

	request_mpa(&connection, MPA_NEGOTIATION_TYPE_BASIC, "", 0);
	CHECK_EQ(listener->events.count, events + 1);
	CHECK_EQ(listener->events.type, QED_IWARP_EVENT_MPA_REQUEST);
	CHECK_EQ(listener->events.info.ip_version, to.version);
	CHECK_EQ(listener->events.info.remote_port, REMOTE_PORT);
	CHECK_EQ(ll2_buffers_away(LL2_SYN), away);

	reject(listener);
	finish_reject(&connection);
}

/* Checks that a SYN to @to goes back to the chip, and its buffer to the ring. */
void check_returned(struct address to)
{
	const struct syn syn = make_syn(to);
	int offloads = commands.offloads;

	check(send_syn(&syn) == 1, "an IPv%d SYN that nobody listens for was kept",
	      to.version == QED_TCP_IPV4 ? 4 : 6);
	CHECK_EQ(commands.offloads, offloads);
	CHECK_EQ(ll2_buffers_away(LL2_SYN), 0);
}

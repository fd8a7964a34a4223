// SPDX-License-Identifier: GPL-2.0-only
/* Listeners, and what becomes of a SYN. */

#include "connection.h"

static const struct address other_v4 = { QED_TCP_IPV4, { 0x7f000002 }, PORT };
static const struct address other_v6 = { QED_TCP_IPV6, { 0, 0, 0, 2 }, PORT };

static struct address with(struct address address, u16 port, u16 vlan)
{
	address.port = port;
	address.vlan = vlan;
	return address;
}

static void match_by_address(struct address one, struct address other)
{
	struct listener first, second;

	check_returned(one);
	listen_on(&first, one);
	check_taken(one, &first);
	check_returned(other);

	listen_on(&second, other);
	check_taken(other, &second);
	check_taken(one, &first);

	stop_listening(&first);
	check_returned(one);
	check_taken(other, &second);
	stop_listening(&second);
	check_returned(other);
}

TEST(listener_by_address)
{
	match_by_address(local_v4, other_v4);
	match_by_address(local_v6, other_v6);
}

TEST(listener_by_port)
{
	match_by_address(local_v4, with(local_v4, PORT + 1, 0));
	match_by_address(local_v6, with(local_v6, PORT + 1, 0));
}

TEST(listener_by_vlan)
{
	match_by_address(local_v4, with(local_v4, PORT, 7));
	match_by_address(with(local_v4, PORT, 7), with(local_v4, PORT, 4094));
	match_by_address(local_v6, with(local_v6, PORT, 7));
	match_by_address(with(local_v6, PORT, 7), with(local_v6, PORT, 4094));
}

static void match_wildcard(struct address any, struct address one,
			   struct address other)
{
	struct listener listener;

	listen_on(&listener, any);
	check_taken(one, &listener);
	check_taken(other, &listener);
	check_taken(with(one, PORT, 7), &listener);
	check_returned(with(one, PORT + 1, 0));
	stop_listening(&listener);
	check_returned(one);
}

TEST(listener_on_wildcard)
{
	match_wildcard(any_v4, local_v4, other_v4);
	match_wildcard(any_v6, local_v6, other_v6);
	/* As with sockets, the IPv6 wildcard serves both versions. */
	match_wildcard(any_v6, local_v4, other_v4);
}

TEST(listener_by_ip_version)
{
	struct address same_words = local_v4;
	struct listener v4, v6;
	struct offload first;

	listen_on(&v4, any_v4);
	check_returned(local_v6);
	listen_on(&v6, any_v6);
	check_taken(local_v6, &v6);

	/* The older listener, of the other version, takes second place. */
	stop_listening(&v4);
	listen_on(&v4, any_v4);
	check_taken(local_v4, &v4);

	/* An IPv6 address can begin with the bytes of an IPv4 one. */
	same_words.version = QED_TCP_IPV6;
	first = open_half(local_v4);
	check_taken(same_words, &v6);
	time_out(&first);
	stop_listening(&v4);
	stop_listening(&v6);
	match_by_address(local_v4, same_words);
}

static void check_dropped(const struct syn *syn)
{
	int offloads = commands.offloads, away = ll2_buffers_away(LL2_SYN);

	CHECK_EQ(send_syn(syn), 0);
	CHECK_EQ(commands.offloads, offloads);
	CHECK_EQ(ll2_buffers_away(LL2_SYN), away);
}

static void drop_malformed(struct address to)
{
	const struct syn good = make_syn(to);
	struct syn syn;

	syn = good;
	SET_FIELD(syn.cqe.err_flags, PARSING_ERR_FLAGS_TRUNC_ERROR, 1);
	check_dropped(&syn);

	syn = good;
	SET_FIELD(syn.cqe.parse_flags, PARSING_AND_ERR_FLAGS_L4CHKSMERROR, 1);
	check_dropped(&syn);

	syn = good;
	syn.frame[offsetof(struct ethhdr, h_dest)] ^= 0x04;
	check_dropped(&syn);

	syn = good;
	put_unaligned_be16(ETH_P_ARP, syn.frame + syn.ip - sizeof(__be16));
	check_dropped(&syn);

	syn = good;
	syn.frame[syn.protocol] = IPPROTO_UDP;
	check_dropped(&syn);

	syn = good;
	((struct tcphdr *)(syn.frame + syn.tcp))->syn = 0;
	check_dropped(&syn);
}

TEST(syn_malformed)
{
	struct listener listener;

	listen_on(&listener, any_v6);
	drop_malformed(local_v4);
	drop_malformed(local_v6);
	drop_malformed(with(local_v4, PORT, 7));
	drop_malformed(with(local_v6, PORT, 7));
	check_taken(local_v4, &listener);
	stop_listening(&listener);
}

TEST(syn_repeated)
{
	const struct syn syn = make_syn(local_v4);
	struct listener listener;
	struct offload first;

	listen_on(&listener, local_v4);
	first = open_half(local_v4);
	check_dropped(&syn);
	time_out(&first);
	check_taken(local_v4, &listener);
	stop_listening(&listener);
}

TEST(syn_with_no_room)
{
	const struct syn syn = make_syn(local_v4);
	struct listener listener;

	ll2_limit_tx(LL2_SYN, 0);
	check_dropped(&syn);

	listen_on(&listener, local_v4);
	/* The firmware's command queue is full. */
	steps.failing = steps.count;
	check_dropped(&syn);
	check_taken(local_v4, &listener);
	stop_listening(&listener);
}

TEST(syn_searches_under_lock)
{
	struct listener listener;

	listen_on(&listener, local_v4);
	check_taken(local_v4, &listener);
	stop_listening(&listener);
	CHECK_EQ(unlocked_walks, 0);
}

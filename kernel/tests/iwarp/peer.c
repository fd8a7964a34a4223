// SPDX-License-Identifier: GPL-2.0-only
/* Streams of FPDUs. A test cuts them into TCP segments, and each frame that the
 * driver gives back must be the connection's header and its next FPDU, whole.
 */

#include <linux/prandom.h>
#include "harness.h"

/* Ethernet, IPv4, and TCP with timestamps. The driver does not parse them. */
#define HEADER		66
#define MAX_PAYLOAD	(ETH_HLEN + TEST_MTU - HEADER)
#define ALIGNED_PART	24

struct peer peers[PEERS];

static u32 cid_of(const struct peer *peer)
{
	return FIRST_CID + (peer - peers);
}

static void write_header(u8 *header, const struct peer *peer)
{
	int i;

	for (i = 0; i < HEADER; i++)
		header[i] = (peer - peers) + i;
}

/* Appends an FPDU to the stream, or as much of it as the stream holds. */
void peer_write(struct peer *peer, u16 ulpdu_length)
{
	static struct rnd_state contents;
	u8 *fpdu = peer->stream + peer->written;
	int size = min_t(int, FPDU_SIZE(ulpdu_length),
			 sizeof(peer->stream) - peer->written);

	if (!contents.s1)
		prandom_seed_state(&contents, 1);
	check(size >= 2, "the stream is full");
	prandom_bytes_state(&contents, fpdu, size);
	put_unaligned_be16(ulpdu_length, fpdu);
	peer->written += size;
}

/* As peer_send(), with the firmware giving the connection's number as @cid. */
void peer_send_as(u32 cid, struct peer *peer, int length,
		  enum segment_flags flags)
{
	int skipped = flags & AFTER_ALIGNED ? ALIGNED_PART : 0;
	struct qed_ll2_comp_rx_data cqe = { .opaque_data_1 = cid };
	static u8 frame[HEADER + MAX_PAYLOAD];
	u32 fw_flags = 0;

	check(length > 0 && skipped + length <= MAX_PAYLOAD &&
	      peer->sent + length <= peer->written,
	      "the test asks for a segment of %d bytes", length);
	write_header(frame, peer);
	memset(frame + HEADER, 0, skipped);
	memcpy(frame + HEADER + skipped, peer->stream + peer->sent, length);
	peer->sent += length;

	SET_FIELD(fw_flags, UNALIGNED_OPAQUE_DATA_PKT_REACHED_WIN_RIGHT_EDGE,
		  !!(flags & RIGHT_EDGE));
	/* The first word of struct unaligned_opaque_data. */
	cqe.opaque_data_0 = skipped | HEADER << 16 | fw_flags << 24;
	ll2_receive(LL2_MPA, frame, HEADER + skipped + length, &cqe);
}

/* Sends the stream's next @length bytes as one segment. */
void peer_send(struct peer *peer, int length, enum segment_flags flags)
{
	peer_send_as(cid_of(peer), peer, length, flags);
}

/* Sends all that is unsent, in the largest segments that the MTU allows. */
void peer_send_rest(struct peer *peer)
{
	while (peer->sent < peer->written)
		peer_send(peer, min(peer->written - peer->sent, MAX_PAYLOAD), 0);
}

/* Has the firmware flush the connection, as it does when that closes. */
void peer_flush(struct peer *peer)
{
	ll2_flush(cid_of(peer));
}

/* Empties the stream. */
void peer_restart(struct peer *peer)
{
	peer->written = 0;
	peer->sent = 0;
	peer->delivered = 0;
}

static void take_frame(const struct qed_ll2_tx_pkt_info *info, const u8 *frame,
		       int length)
{
	struct peer *peer = &peers[frame[0] % PEERS];
	const u8 *fpdu = peer->stream + peer->delivered;
	int size = FPDU_SIZE(get_unaligned_be16(fpdu));
	u8 header[HEADER];

	if (info->tx_dest == QED_LL2_TX_DEST_DROP)
		return;

	write_header(header, peer);
	check(length >= HEADER && !memcmp(frame, header, HEADER),
	      "a frame's header was overwritten: it begins %8ph", frame);
	CHECK_EQ(info->tx_dest, QED_LL2_TX_DEST_LB);
	if (info->vlan == IWARP_LL2_ALIGNED_RIGHT_TRIMMED_TX_QUEUE) {
		CHECK_EQ(length, HEADER);
		peer->right_edges++;
		return;
	}

	CHECK_EQ(info->vlan, IWARP_LL2_ALIGNED_TX_QUEUE);
	check(length - HEADER == size && peer->delivered + size <= peer->sent,
	      "%d bytes were passed on for an FPDU of %d", length - HEADER, size);
	check(!memcmp(frame + HEADER, fpdu, size),
	      "the FPDU at offset %d has wrong bytes", peer->delivered);
	peer->delivered += size;
}

bool peers_complete_one(void)
{
	return ll2_complete_one(LL2_MPA, take_frame);
}

void peers_complete_all(void)
{
	ll2_complete_all(LL2_MPA, take_frame);
}

/* Checks that every FPDU comes out and every buffer back, then starts afresh. */
void peers_check_done(void)
{
	struct peer *peer;

	peers_complete_all();
	for (peer = peers; peer < peers + PEERS; peer++) {
		CHECK_EQ(peer->delivered, peer->written);
		peer_restart(peer);
	}
	CHECK_EQ(ll2_buffers_away(LL2_MPA), 0);
}

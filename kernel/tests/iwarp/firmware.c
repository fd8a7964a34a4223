// SPDX-License-Identifier: GPL-2.0-only
/* Records the driver's slow-path commands, and sends it the firmware's events. */

#include "harness.h"

struct commands commands;

static qed_spq_async_comp_cb async_event;
static struct qed_spq_entry entry;
static struct qed_sp_init_data request;
static u8 command;

int qed_spq_register_async_cb(struct qed_hwfn *p_hwfn,
			      enum protocol_type protocol,
			      qed_spq_async_comp_cb callback)
{
	async_event = callback;
	return 0;
}

int qed_sp_init_request(struct qed_hwfn *p_hwfn, struct qed_spq_entry **out,
			u8 cmd, u8 protocol, struct qed_sp_init_data *data)
{
	if (step_fails(_RET_IP_))
		return -ENOMEM;

	memset(&entry, 0, sizeof(entry));
	request = *data;
	command = cmd;
	*out = &entry;
	return 0;
}

int qed_spq_post(struct qed_hwfn *p_hwfn, struct qed_spq_entry *posted,
		 u8 *fw_return_code)
{
	check(request.comp_mode == QED_SPQ_MODE_CB || !in_softirq(),
	      "the tasklet waits for command %u", command);

	if (command == IWARP_RAMROD_CMD_ID_TCP_OFFLOAD) {
		commands.offloads++;
		commands.last.ramrod = posted->ramrod.iwarp_tcp_offload;
		commands.last.cid = request.cid;
	} else if (command == IWARP_RAMROD_CMD_ID_MPA_OFFLOAD) {
		commands.rejects += posted->ramrod.iwarp_mpa_offload.common.reject;
	}
	return 0;
}

static void send_event(struct regpair handle, u8 event, u8 status)
{
	union event_ring_data data = { .rdma_data.async_handle = handle };
	int rc;

	local_bh_disable();
	rc = async_event(hwfn, event, 0, &data, status);
	local_bh_enable();
	CHECK_EQ(rc, 0);
}

void firmware_event(const struct offload *connection, u8 event, u8 status)
{
	send_event(connection->ramrod.iwarp.handle_for_async, event, status);
}

void firmware_clean_cid(const struct offload *connection)
{
	struct regpair handle = { .lo = cpu_to_le32(connection->cid) };

	send_event(handle, IWARP_EVENT_TYPE_ASYNC_CID_CLEANED, RDMA_RETURN_OK);
}

/* Stores an MPA request or reply where the driver asked for it. */
void firmware_store_mpa(const struct offload *connection, u8 revision,
			const void *data, u16 length)
{
	const struct iwarp_offload_params *iwarp = &connection->ramrod.iwarp;
	union async_output *output;

	output = (void *)HILO_64_REGPAIR(iwarp->async_eqe_output_buf);
	output->mpa_request.ulp_data_len = cpu_to_le16(length);
	output->mpa_request.mpa_handshake_mode = revision;
	memcpy((void *)HILO_64_REGPAIR(iwarp->incoming_ulp_buffer.addr),
	       data, length);
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* qed's table of operations: the device, its interrupt, and all objects but QPs. */

#include <net/addrconf.h>

#include "standin.h"
#include "qed_dev_api.h"

/* The adapter's share of each resource: the most that the firmware allows. */
#define QPS	8192
#define SRQS	QPS
#define MRS	RDMA_MAX_TIDS

static int fill_dev_info(struct qed_dev *cdev, struct qed_dev_rdma_info *info)
{
	*info = (struct qed_dev_rdma_info) {
		.common.num_hwfns = 1,
		.rdma_type = standin_iwarp ? QED_RDMA_TYPE_IWARP : QED_RDMA_TYPE_ROCE,
		.user_dpm_enabled = standin_dpm,
	};
	return 0;
}

/* The limits that qed reports, for the fields that qedr reads. */
static struct qed_rdma_device *query_device(void *context)
{
	struct adapter *adapter = context;
	struct qed_rdma_device *device = &adapter->device;

	*device = (struct qed_rdma_device) {
		.vendor_id = adapter->cdev.pdev->vendor,
		.vendor_part_id = adapter->cdev.pdev->device,
		.fw_ver = FW_MAJOR_VERSION << 24 | FW_MINOR_VERSION << 16 |
			  FW_REVISION_VERSION << 8 | FW_ENGINEERING_VERSION,
		.max_sge = RDMA_MAX_SGE_PER_SQ_WQE,
		.max_srq_sge = RDMA_MAX_SGE_PER_RQ_WQE,
		.max_inline = ROCE_REQ_MAX_INLINE_DATA_SIZE,
		.max_wqe = S16_MAX,
		.max_srq_wr = S16_MAX,
		.max_qp_resp_rd_atomic_resc =
			RDMA_RING_PAGE_SIZE / RDMA_RESP_RD_ATOMIC_ELM_SIZE / 2,
		.max_qp_req_rd_atomic_resc = RDMA_RING_PAGE_SIZE / RDMA_REQ_RD_ATOMIC_ELM_SIZE,
		.max_qp = QPS,
		.max_cq = 2 * QPS,
		.max_ah = QPS,
		.max_srq = SRQS,
		.max_mr = MRS - 1,
		.max_mr_size = SZ_1T,
		.max_cqe = S32_MAX - 1,
		.max_pd = RDMA_MAX_PDS,
		.max_pkey = 1,
		.page_size_caps = U32_MAX & PAGE_MASK,
		.dev_ack_delay = 15,
	};
	if (standin_iwarp) {
		device->max_inline = IWARP_REQ_MAX_INLINE_DATA_SIZE;
		device->max_qp_resp_rd_atomic_resc = 32;
		device->max_qp_req_rd_atomic_resc = 32;
		/* qed keeps some connections for passive opens. */
		device->max_qp = QPS - 256;
		device->max_cq = device->max_qp;
		device->max_pkey = 0;
	}
	addrconf_addr_eui48((u8 *)&device->node_guid, adapter->netdev->dev_addr);
	device->sys_image_guid = device->node_guid;
	return device;
}

static struct qed_rdma_port *query_port(void *context)
{
	static struct qed_rdma_port port = {
		.port_state = QED_RDMA_PORT_UP,
		.link_speed = 25000,
		.max_msg_size = RDMA_MAX_DATA_SIZE_IN_WQE,
	};

	return &port;
}

static u32 sb_init(struct qed_dev *cdev, struct qed_sb_info *info, void *block,
		   dma_addr_t address, u16 id, enum qed_sb_type type)
{
	struct adapter *adapter = to_adapter(cdev);

	info->sb_virt = block;
	info->sb_phys = address;
	info->igu_addr = (void __force __iomem *)&adapter->interrupt_acks;
	adapter->status_block = address;
	return 0;
}

static int get_rdma_int(struct qed_dev *cdev, struct qed_int_info *info)
{
	*info = (struct qed_int_info) { .msix = &to_adapter(cdev)->vector, .msix_cnt = 1 };
	return 0;
}

static int start(struct qed_dev *cdev, struct qed_rdma_start_in_params *in)
{
	struct adapter *adapter = to_adapter(cdev);

	adapter->events = *in->events;
	return standin_call(adapter, NULL, "start list=%llu pages=%u producer=%llu",
			    in->cnq_pbl_list[0].pbl_ptr, in->cnq_pbl_list[0].num_pbl_pages,
			    adapter->status_block +
			    offsetof(struct status_block, pi_array[QED_ROCE_PROTOCOL_INDEX]));
}

static int add_user(void *context, struct qed_rdma_add_user_out_params *out)
{
	struct adapter *adapter = context;
	struct message reply;
	int rc = standin_call(adapter, &reply, "add_user");
	size_t offset;

	if (rc)
		return rc;
	out->dpi = standin_number(&reply, "dpi");
	out->dpi_size = standin_number(&reply, "size");
	out->wid_count = standin_number(&reply, "windows");
	offset = out->dpi * out->dpi_size;
	out->dpi_addr = adapter->doorbells + offset;
	out->dpi_phys_addr = pci_resource_start(adapter->cdev.pdev, DOORBELL_BAR) + offset;
	return 0;
}

/* The pair of calls that hand out and take back a number. */
#define NUMBERED(name, type)							\
static int alloc_##name(void *adapter, type *id)				\
{										\
	struct message reply;							\
	int rc = standin_call(adapter, &reply, "alloc_" #name);			\
										\
	if (!rc)								\
		*id = standin_number(&reply, "id");				\
	return rc;								\
}										\
										\
static void free_##name(void *adapter, type id)					\
{										\
	standin_call(adapter, NULL, "free_" #name " id=%u", id);		\
}

NUMBERED(pd, u16)
NUMBERED(xrcd, u16)
NUMBERED(tid, u32)

static void remove_user(void *adapter, u16 dpi)
{
	standin_call(adapter, NULL, "remove_user dpi=%u", dpi);
}

static int register_tid(void *adapter, struct qed_rdma_register_tid_in_params *in)
{
	return standin_call(adapter, NULL,
			    "register_tid id=%u key=%u pd=%u local_write=%d read=%d write=%d atomic=%d dma=%d address=%llu length=%llu list=%llu two_level=%d list_page_log=%u",
			    in->itid, in->key, in->pd, in->local_write, in->remote_read,
			    in->remote_write, in->remote_atomic, in->dma_mr, in->vaddr,
			    in->length, in->pbl_ptr, in->pbl_two_level, in->pbl_page_size_log);
}

static int deregister_tid(void *adapter, u32 id)
{
	return standin_call(adapter, NULL, "deregister_tid id=%u", id);
}

static int create_cq(void *adapter, struct qed_rdma_create_cq_in_params *in, u16 *icid)
{
	struct message reply;
	int rc = standin_call(adapter, &reply,
			      "create_cq dpi=%u handle=%llu entries=%u list=%llu pages=%u",
			      in->dpi, JOIN(in->cq_handle_hi, in->cq_handle_lo),
			      in->cq_size, in->pbl_ptr, in->pbl_num_pages);

	if (!rc)
		*icid = standin_number(&reply, "id");
	return rc;
}

static int destroy_cq(void *adapter, struct qed_rdma_destroy_cq_in_params *in,
		      struct qed_rdma_destroy_cq_out_params *out)
{
	struct message reply;
	int rc = standin_call(adapter, &reply, "destroy_cq id=%u", in->icid);

	if (!rc)
		out->num_cq_notif = standin_number(&reply, "notifications");
	standin_events_deliver(adapter);
	return rc;
}

static int create_srq(void *adapter, struct qed_rdma_create_srq_in_params *in,
		      struct qed_rdma_create_srq_out_params *out)
{
	struct message reply;
	int rc = standin_call(adapter, &reply,
			      "create_srq pd=%u list=%llu pages=%u producers=%llu xrc=%d xrcd=%u cq=%u",
			      in->pd_id, in->pbl_base_addr, in->num_pages, in->prod_pair_addr,
			      in->is_xrc, in->xrcd_id, in->cq_cid);

	if (!rc)
		out->srq_id = standin_number(&reply, "id");
	return rc;
}

static int modify_srq(void *adapter, struct qed_rdma_modify_srq_in_params *in)
{
	return standin_call(adapter, NULL, "modify_srq id=%u limit=%u", in->srq_id, in->wqe_limit);
}

static int destroy_srq(void *adapter, struct qed_rdma_destroy_srq_in_params *in)
{
	return standin_call(adapter, NULL, "destroy_srq id=%u xrc=%d", in->srq_id, in->is_xrc);
}

static int add_record(struct qed_dev *cdev, void __iomem *doorbell, void *record,
		      enum qed_db_rec_width width, enum qed_db_rec_space space)
{
	struct adapter *adapter = to_adapter(cdev);

	return standin_call(adapter, NULL, "add_record record=%lu doorbell=%td",
			    (uintptr_t)record, doorbell - adapter->doorbells);
}

static int remove_record(struct qed_dev *cdev, void __iomem *doorbell, void *record)
{
	return standin_call(to_adapter(cdev), NULL, "remove_record record=%lu", (uintptr_t)record);
}

/*
 * Calls with nothing to do. There is one engine and one interrupt. ib_core
 * opens a GSI QP on RoCE, which qedr builds on ll2; no packet ever comes.
 */
#define RETURNS(value, type, name, ...)	static type name(__VA_ARGS__) { return value; }
RETURNS(cdev, void *, get_context, struct qed_dev *cdev)
RETURNS(0, u8, engine, struct qed_dev *cdev)
RETURNS(0, int, first_block, struct qed_dev *cdev)
RETURNS(1, int, vectors, struct qed_dev *cdev)
RETURNS(1, int, set_rdma_int, struct qed_dev *cdev, u16 count)
RETURNS(0, u32, sb_release, struct qed_dev *cdev, struct qed_sb_info *info, u16 id,
	enum qed_sb_type type)
RETURNS(, void, cnq_consumed, void *adapter, u8 cnq, u16 consumer)
RETURNS(0, int, stop, void *adapter)
RETURNS(0, int, ll2_acquire, void *adapter, struct qed_ll2_acquire_data *data)
RETURNS(0, int, ll2_start_or_stop, void *adapter, u8 handle)
RETURNS(, void, ll2_release, void *adapter, u8 handle)
RETURNS(0, int, ll2_filter, struct qed_dev *cdev, u8 *old, const u8 *new)
RETURNS(0, int, ll2_post_rx, void *adapter, u8 handle, dma_addr_t address, u16 length,
	void *cookie, u8 notify)
RETURNS(-EOPNOTSUPP, int, ll2_send, void *adapter, u8 handle,
	struct qed_ll2_tx_pkt_info *packet, bool notify)

static const struct qed_common_ops common_ops = {
	.get_affin_hwfn_idx = engine,
	.sb_init = sb_init,
	.sb_release = sb_release,
	.chain_alloc = qed_chain_alloc,
	.chain_free = qed_chain_free,
	.db_recovery_add = add_record,
	.db_recovery_del = remove_record,
};

static const struct qed_rdma_ops ops = {
	.common = &common_ops,
	.fill_dev_info = fill_dev_info,
	.rdma_get_rdma_ctx = get_context,
	.rdma_init = start,
	.rdma_stop = stop,
	.rdma_query_device = query_device,
	.rdma_query_port = query_port,
	.rdma_get_start_sb = first_block,
	.rdma_get_min_cnq_msix = vectors,
	.rdma_set_rdma_int = set_rdma_int,
	.rdma_get_rdma_int = get_rdma_int,
	.rdma_cnq_prod_update = cnq_consumed,
	.rdma_add_user = add_user,
	.rdma_remove_user = remove_user,
	.rdma_alloc_pd = alloc_pd,
	.rdma_dealloc_pd = free_pd,
	.rdma_alloc_xrcd = alloc_xrcd,
	.rdma_dealloc_xrcd = free_xrcd,
	.rdma_alloc_tid = alloc_tid,
	.rdma_free_tid = free_tid,
	.rdma_register_tid = register_tid,
	.rdma_deregister_tid = deregister_tid,
	.rdma_create_cq = create_cq,
	.rdma_destroy_cq = destroy_cq,
	.rdma_create_srq = create_srq,
	.rdma_modify_srq = modify_srq,
	.rdma_destroy_srq = destroy_srq,
	.rdma_create_qp = standin_create_qp,
	.rdma_modify_qp = standin_modify_qp,
	.rdma_query_qp = standin_query_qp,
	.rdma_destroy_qp = standin_destroy_qp,
	.iwarp_create_listen = standin_listen,
	.iwarp_destroy_listen = standin_unlisten,
	.iwarp_connect = standin_connect,
	.iwarp_accept = standin_accept,
	.iwarp_reject = standin_reject,
	.ll2_acquire_connection = ll2_acquire,
	.ll2_establish_connection = ll2_start_or_stop,
	.ll2_terminate_connection = ll2_start_or_stop,
	.ll2_release_connection = ll2_release,
	.ll2_set_mac_filter = ll2_filter,
	.ll2_post_rx_buffer = ll2_post_rx,
	.ll2_prepare_tx_packet = ll2_send,
};

const struct qed_rdma_ops *qed_get_rdma_ops(void)
{
	return &ops;
}
EXPORT_SYMBOL(qed_get_rdma_ops);

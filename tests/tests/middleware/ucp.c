/*
 * Each of UCP's operations from qedr0 to qedr1, with its data checked, which ucx_perftest does not
 * do. The argument is the number of endpoints; each of them carries a tagged message. With a
 * second argument, they connect to a listener rather than to a worker's address.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
			exit(1); \
		} \
	} while (0)

enum { SIZE = 8192, AM_ID = 3 };

static ucp_context_h contexts[2];
static ucp_worker_h workers[2];
static const ucp_request_param_t plain;
static unsigned char near[SIZE], far[SIZE] __attribute__((aligned(8)));
static int has_message;

static void open_side(int side, const char *device, int endpoints)
{
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
		.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_AM,
		.estimated_num_eps = endpoints,
	};
	ucp_config_t *config;

	CHECK(!ucp_config_read(NULL, NULL, &config));
	CHECK(!ucp_config_modify(config, "NET_DEVICES", device));
	CHECK(!ucp_init(&params, config, &contexts[side]));
	CHECK(!ucp_worker_create(contexts[side], &(ucp_worker_params_t){ 0 }, &workers[side]));
}

static void progress(void)
{
	ucp_worker_progress(workers[0]);
	ucp_worker_progress(workers[1]);
}

static void finish(ucs_status_ptr_t request)
{
	CHECK(!UCS_PTR_IS_ERR(request));
	if (!request)
		return;
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		progress();
	CHECK(ucp_request_check_status(request) == UCS_OK);
	ucp_request_free(request);
}

/* Gives one buffer new bytes, and clears the other. */
static void prepare(unsigned char *from, unsigned char *to)
{
	for (int i = 0; i < SIZE; i++)
		from[i] = rand();
	memset(to, 0, SIZE);
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
			       size_t length, const ucp_am_recv_param_t *param)
{
	CHECK(length == SIZE);
	memcpy(far, data, length);
	has_message = 1;
	return UCS_OK;
}

static void one_sided(ucp_ep_h ep)
{
	ucp_mem_map_params_t region = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = far, .length = SIZE,
	};
	uint64_t old, operand = 2, *word = (uint64_t *)far;
	ucp_request_param_t fetch = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
		.datatype = ucp_dt_make_contig(8), .reply_buffer = &old,
	};
	ucp_mem_h memory;
	ucp_rkey_h rkey;
	size_t size;
	void *key;

	CHECK(!ucp_mem_map(contexts[1], &region, &memory));
	CHECK(!ucp_rkey_pack(contexts[1], memory, &key, &size) && !ucp_ep_rkey_unpack(ep, key, &rkey));
	prepare(near, far);
	finish(ucp_put_nbx(ep, near, SIZE, (uintptr_t)far, rkey, &plain));
	CHECK(!ucp_worker_fence(workers[0]));
	finish(ucp_ep_flush_nbx(ep, &plain));
	CHECK(!memcmp(near, far, SIZE));

	prepare(far, near);
	finish(ucp_get_nbx(ep, near, SIZE, (uintptr_t)far, rkey, &plain));
	CHECK(!memcmp(near, far, SIZE));

	*word = 40;
	finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &operand, 1, (uintptr_t)far, rkey, &fetch));
	CHECK(old == 40 && *word == 42);
	operand = 42, old = 7;
	finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &operand, 1, (uintptr_t)far, rkey, &fetch));
	CHECK(old == 42 && *word == 7);
}

static void active_message(ucp_ep_h ep)
{
	ucp_am_handler_param_t handler = {
		.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
		.id = AM_ID, .cb = on_message,
	};
	ucp_request_param_t eager = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER,
	};

	CHECK(!ucp_worker_set_am_recv_handler(workers[1], &handler));
	prepare(near, far);
	finish(ucp_am_send_nbx(ep, AM_ID, NULL, 0, near, SIZE, &eager));
	while (!has_message)
		progress();
	CHECK(!memcmp(near, far, SIZE));
}

static void on_request(ucp_conn_request_h request, void *arg)
{
	ucp_ep_params_t params = {
		.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request,
	};

	CHECK(!ucp_ep_create(workers[1], &params, &(ucp_ep_h){ NULL }));
}

/* Starts a listener on qedr1, and returns the way to it from qedr0. */
static ucp_ep_params_t start_listener(void)
{
	static struct sockaddr_in own = { AF_INET }, server = { AF_INET };
	ucp_listener_params_t params = {
		.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
		.sockaddr = { (struct sockaddr *)&server, sizeof(server) },
		.conn_handler.cb = on_request,
	};

	own.sin_addr.s_addr = inet_addr("192.0.2.1");
	server.sin_addr.s_addr = inet_addr("192.0.2.2");
	server.sin_port = htons(13337);
	CHECK(!ucp_listener_create(workers[1], &params, &(ucp_listener_h){ NULL }));
	return (ucp_ep_params_t){
		.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
			      UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR,
		.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
		.sockaddr = params.sockaddr,
		.local_sockaddr = { (struct sockaddr *)&own, sizeof(own) },
	};
}

int main(int argc, char **argv)
{
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	int endpoints = atoi(argv[1]);
	ucp_ep_h ep;
	size_t size;

	open_side(0, "qedr0:1", endpoints);
	open_side(1, "qedr1:1", endpoints);
	CHECK(!ucp_worker_get_address(workers[1], (ucp_address_t **)&peer.address, &size));
	if (argc > 2)
		peer = start_listener();
	for (int tag = 0; tag < endpoints; tag++) {
		ucs_status_ptr_t receive;

		CHECK(!ucp_ep_create(workers[0], &peer, &ep));
		prepare(near, far);
		receive = ucp_tag_recv_nbx(workers[1], far, SIZE, tag, -1, &plain);
		finish(ucp_tag_send_nbx(ep, near, SIZE, tag, &plain));
		finish(receive);
		CHECK(!memcmp(near, far, SIZE));
	}
	one_sided(ep);
	active_message(ep);
	printf("checked %d endpoints\n", endpoints);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Connects two of UCX's RC endpoints on qedr0, closes them, and succeeds if their QPs go. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define MAILBOX "/sys/class/net/eth0/device/mailbox"
/* Each is a turn of UCX's progress and a sleep, in which its event thread can run. */
#define TURNS 100

#define CHECK(call) check((call) == UCS_OK, #call)

static void check(int is_ok, const char *what)
{
	if (!is_ok) {
		fprintf(stderr, "%s failed\n", what);
		exit(1);
	}
}

/* How many QPs the adapters have. */
static int qps(void)
{
	FILE *mailbox = fopen(MAILBOX, "r+");
	int count = 0;

	check(mailbox && fputs("counters", mailbox) >= 0 && !fseek(mailbox, 0, SEEK_SET) &&
	      fscanf(mailbox, "0 objects=%*d qps=%d", &count) == 1, "asking the device");
	fclose(mailbox);
	return count;
}

static uct_md_h open_domain(void)
{
	uct_component_h *components;
	unsigned int count;

	CHECK(uct_query_components(&components, &count));
	while (count--) {
		uct_component_attr_t about = { .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME };
		uct_md_config_t *config;
		uct_md_h domain;

		CHECK(uct_component_query(components[count], &about));
		if (strcmp(about.name, "ib"))
			continue;
		CHECK(uct_md_config_read(components[count], NULL, NULL, &config));
		CHECK(uct_md_open(components[count], "qedr0", config, &domain));
		return domain;
	}
	check(0, "finding UCX's verbs");
	return NULL;
}

int main(void)
{
	const uct_iface_params_t device = {
		.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
		.open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
		.mode.device = { .tl_name = "rc_verbs", .dev_name = "qedr0:1" },
	};
	uct_ep_params_t endpoint = { .field_mask = UCT_EP_PARAM_FIELD_IFACE };
	char device_address[256], addresses[2][256];
	uct_md_h domain = open_domain();
	uct_iface_config_t *config;
	ucs_async_context_t *async;
	uct_worker_h worker;
	uct_ep_h ends[2];
	int i;

	CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
	CHECK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
	CHECK(uct_md_iface_config_read(domain, "rc_verbs", NULL, NULL, &config));
	CHECK(uct_iface_open(domain, worker, &device, config, &endpoint.iface));
	CHECK(uct_iface_get_device_address(endpoint.iface, (void *)device_address));
	for (i = 0; i < 2; i++) {
		CHECK(uct_ep_create(&endpoint, &ends[i]));
		CHECK(uct_ep_get_address(ends[i], (void *)addresses[i]));
	}
	for (i = 0; i < 2; i++)
		CHECK(uct_ep_connect_to_ep(ends[i], (void *)device_address, (void *)addresses[!i]));
	check(qps() == 2, "making two QPs");

	for (i = 0; i < 2; i++)
		uct_ep_destroy(ends[i]);
	for (i = 0; i < TURNS && qps(); i++) {
		uct_worker_progress(worker);
		usleep(10000);
	}
	printf("%d QPs outlive their endpoints\n", qps());
	return qps() != 0;
}

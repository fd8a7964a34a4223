// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* iWARP's connection calls, over IPv6. The device matches requests with listeners. */

#include "standin.h"

/* What one end tells the other. The device carries it unread, in hexadecimal. */
struct greeting {
	struct qed_iwarp_cm_info info;
	u8 private_data[U8_MAX];
};

typedef char greeting_text[2 * sizeof(struct greeting) + 1];

/* Writes the greeting by which the peer learns of @ours. */
static const char *greet(greeting_text text, const struct qed_iwarp_cm_info *ours)
{
	struct greeting theirs = { .info = *ours };

	memcpy(theirs.info.local_ip, ours->remote_ip, sizeof(ours->remote_ip));
	memcpy(theirs.info.remote_ip, ours->local_ip, sizeof(ours->local_ip));
	swap(theirs.info.local_port, theirs.info.remote_port);
	swap(theirs.info.ord, theirs.info.ird);
	theirs.info.private_data_len = min_t(u16, ours->private_data_len, U8_MAX);
	memcpy(theirs.private_data, ours->private_data, theirs.info.private_data_len);
	*bin2hex(text, &theirs, sizeof(theirs)) = '\0';
	return text;
}

void standin_cm_event(struct adapter *adapter, const struct message *event)
{
	const char *text = standin_text(event, "greeting");
	struct greeting greeting = {};
	struct qed_iwarp_cm_event_params params = {
		.event = standin_number(event, "cm"),
		.cm_info = &greeting.info,
		.ep_context = (void *)standin_number(event, "request"),
		.status = -(int)standin_number(event, "errno"),
	};

	WARN_ON(text && hex2bin((u8 *)&greeting, text, sizeof(greeting)));
	greeting.info.private_data = greeting.private_data;
	adapter->cm_handler((void *)standin_number(event, "context"), &params);
}

int standin_listen(void *adapter, struct qed_iwarp_listen_in *in,
		   struct qed_iwarp_listen_out *out)
{
	if (in->ip_version != QED_TCP_IPV6)
		return -EAFNOSUPPORT;
	to_adapter(adapter)->cm_handler = in->event_cb;
	out->handle = in->cb_context;
	return standin_call(adapter, NULL, "listen context=%lu address=%pi6 port=%u",
			    (uintptr_t)in->cb_context, in->ip_addr, in->port);
}

int standin_unlisten(void *adapter, void *handle)
{
	int rc = standin_call(adapter, NULL, "unlisten context=%lu", (uintptr_t)handle);

	standin_events_deliver(adapter);
	return rc;
}

int standin_connect(void *adapter, struct qed_iwarp_connect_in *in,
		    struct qed_iwarp_connect_out *out)
{
	greeting_text text;

	if (in->cm_info.ip_version != QED_TCP_IPV6)
		return -EAFNOSUPPORT;
	to_adapter(adapter)->cm_handler = in->event_cb;
	return standin_call(adapter, NULL,
			    "connect context=%lu qp=%u address=%pi6 port=%u greeting=%s",
			    (uintptr_t)in->cb_context, in->qp->number,
			    in->cm_info.remote_ip, in->cm_info.remote_port,
			    greet(text, &in->cm_info));
}

int standin_accept(void *adapter, struct qed_iwarp_accept_in *in)
{
	const struct qed_iwarp_cm_info info = {
		.ord = in->ord,
		.ird = in->ird,
		.private_data = in->private_data,
		.private_data_len = in->private_data_len,
	};
	greeting_text text;

	return standin_call(adapter, NULL, "accept context=%lu request=%lu qp=%u greeting=%s",
			    (uintptr_t)in->cb_context, (uintptr_t)in->ep_context,
			    in->qp->number, greet(text, &info));
}

int standin_reject(void *adapter, struct qed_iwarp_reject_in *in)
{
	const struct qed_iwarp_cm_info info = {
		.private_data = in->private_data,
		.private_data_len = in->private_data_len,
	};
	greeting_text text;

	return standin_call(adapter, NULL, "reject context=%lu request=%lu greeting=%s",
			    (uintptr_t)in->cb_context, (uintptr_t)in->ep_context,
			    greet(text, &info));
}

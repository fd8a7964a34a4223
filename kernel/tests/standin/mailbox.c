// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Calls to the device, from the stand-in and, through sysfs, from tests. */

#include "standin.h"

/*
 * Returns the reply's status: 0 or a negative errno. QEMU holds the store to
 * the register until the device has put its reply in place of the call.
 */
int standin_call(struct adapter *adapter, struct message *reply,
		 const char *format, ...)
{
	unsigned long flags;
	va_list arguments;
	int status;

	spin_lock_irqsave(&adapter->mailbox_lock, flags);
	va_start(arguments, format);
	vsnprintf(adapter->mailbox->text, MESSAGE_SIZE, format, arguments);
	va_end(arguments);

	writeq(virt_to_phys(adapter->mailbox), adapter->mailbox_register);

	if (sscanf(adapter->mailbox->text, "%d", &status) != 1)
		status = -EIO;
	if (reply)
		strscpy(reply->text, adapter->mailbox->text, MESSAGE_SIZE);
	spin_unlock_irqrestore(&adapter->mailbox_lock, flags);
	return status;
}

/* Where the value of @key starts, or NULL if there is none. */
const char *standin_text(const struct message *reply, const char *key)
{
	size_t length = strlen(key);
	const char *field = reply->text;

	while ((field = strchr(field, ' ')) != NULL)
		if (!strncmp(++field, key, length) && field[length] == '=')
			return field + length + 1;
	return NULL;
}

u64 standin_number(const struct message *reply, const char *key)
{
	const char *text = standin_text(reply, key);
	u64 number = 0;

	WARN(!text || sscanf(text, "%llu", &number) != 1,
	     "no %s in \"%s\"\n", key, reply->text);
	return number;
}

static ssize_t mailbox_store(struct device *device, struct device_attribute *attribute,
			     const char *call, size_t length)
{
	struct adapter *adapter = dev_get_drvdata(device);

	return standin_call(adapter, &adapter->test_reply, "%s", call) ?: length;
}

static ssize_t mailbox_show(struct device *device, struct device_attribute *attribute,
			    char *reply)
{
	struct adapter *adapter = dev_get_drvdata(device);

	return sysfs_emit(reply, "%s", adapter->test_reply.text);
}
static DEVICE_ATTR_RW(mailbox);

static struct attribute *attributes[] = { &dev_attr_mailbox.attr, NULL };
static const struct attribute_group group = { .attrs = attributes };
const struct attribute_group *standin_groups[] = { &group, NULL };

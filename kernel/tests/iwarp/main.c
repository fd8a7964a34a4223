// SPDX-License-Identifier: GPL-2.0-only
/* "insmod qed_iwarp_test.ko NAME" runs one test on a started device, and leaves
 * "passed" or the first failure in the parameter "verdict". For guests only: a
 * test that fails leaks memory, or worse.
 */

#include <linux/kthread.h>
#include "harness.h"

static char verdict[200];
module_param_string(verdict, verdict, sizeof(verdict), 0444);

static const struct test *chosen;
static DECLARE_COMPLETION(finished);

static int choose(const char *value, const struct kernel_param *parameter)
{
	chosen = parameter->arg;
	return 0;
}

const struct kernel_param_ops choose_test = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = choose,
};

void check(bool ok, const char *format, ...)
{
	va_list arguments;

	if (!ok && !verdict[0]) {
		va_start(arguments, format);
		vsnprintf(verdict, sizeof(verdict), format, arguments);
		va_end(arguments);
	}
	if (verdict[0] && !in_softirq())
		kthread_complete_and_exit(&finished, 0);
}

void check_equal(long found, long wanted, const char *what, const char *where)
{
	check(found == wanted, "%s is %ld, not %ld (%s)",
	      what, found, wanted, kbasename(where));
}

static int run_chosen(void *unused)
{
	device_probe();
	CHECK_EQ(device_start(), 0);
	chosen->run();
	device_stop();
	device_check_idle();

	strscpy(verdict, "passed", sizeof(verdict));
	kthread_complete_and_exit(&finished, 0);
}

static int __init test_init(void)
{
	struct task_struct *thread;

	if (!chosen)
		return -EINVAL;

	thread = kthread_run(run_chosen, NULL, KBUILD_MODNAME);
	if (IS_ERR(thread))
		return PTR_ERR(thread);

	wait_for_completion(&finished);
	return 0;
}
module_init(test_init);

static void __exit test_exit(void)
{
}
module_exit(test_exit);

MODULE_DESCRIPTION("Tests of qed's iWARP code");
MODULE_LICENSE("GPL");

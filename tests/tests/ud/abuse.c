/* UD in a program that does something hard to it. The argument names the case. */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			dprintf(2, "line %d: %s (%m)\n", __LINE__, #condition); \
			_exit(1); \
		} \
	} while (0)

enum { QKEY = 7, DEPTH = 256 };

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_ah *ah;
static struct ibv_qp *qp;
static char buffer[4096] __attribute__((aligned(4096)));

static struct ibv_qp *new_qp(void)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { DEPTH, DEPTH, 1, 1 }, .qp_type = IBV_QPT_UD,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qkey = QKEY, .port_num = 1 };
	struct ibv_qp *made = ibv_create_qp(pd, &init);

	CHECK(made);
	CHECK(!ibv_modify_qp(made, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(made, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(made, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return made;
}

/* Makes a QP that can send to itself, and returns its number. */
unsigned start(void)
{
	struct ibv_ah_attr route = { .is_global = 1, .port_num = 1 };
	struct ibv_device **device = ibv_get_device_list(NULL);

	while (strcmp(ibv_get_device_name(*device), "qedr0"))
		device++;
	CHECK((context = ibv_open_device(*device)) && (pd = ibv_alloc_pd(context)));
	CHECK(mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	CHECK(channel = ibv_create_comp_channel(context));
	CHECK(cq = ibv_create_cq(context, 2 * DEPTH, NULL, channel, 0));
	CHECK(!ibv_query_gid(context, 1, 0, &route.grh.dgid) && (ah = ibv_create_ah(pd, &route)));
	qp = new_qp();
	return qp->qp_num;
}

/* Sends that many messages to itself, and spins until all are in. No call is a cancellation point. */
static void exchange(int count)
{
	struct ibv_sge sge = { (uintptr_t)buffer, 140, mr->lkey }, less = { sge.addr, 100, sge.lkey };
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send, send = {
		.sg_list = &less, .num_sge = 1, .opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED, .wr.ud = { ah, qp->qp_num, QKEY },
	};
	struct ibv_wc wc;

	for (int i = 0; i < count; i++)
		CHECK(!ibv_post_recv(qp, &receive, &bad_receive) &&
		      !ibv_post_send(qp, &send, &bad_send));
	for (int polled, left = 2 * count; left; left -= polled) {
		polled = ibv_poll_cq(cq, 1, &wc);
		CHECK(polled == 0 || (polled == 1 && wc.status == IBV_WC_SUCCESS));
	}
}

static void *keep_exchanging(void *unused)
{
	for (;; pthread_testcancel())
		exchange(100);
}

/* Says whether every step succeeded. */
static int tear_down(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	ibv_modify_qp(qp, &attr, IBV_QP_STATE);
	return !(ibv_destroy_qp(qp) | ibv_destroy_ah(ah) | ibv_dereg_mr(mr) | ibv_destroy_cq(cq) |
		 ibv_dealloc_pd(pd) | ibv_close_device(context));
}

static void on_alarm(int signal)
{
	tear_down();
	CHECK(write(1, "done\n", 5) == 5);
	exit(0);
}

static void *whole_life(void *unused)
{
	start();
	CHECK(!ibv_req_notify_cq(cq, 0));
	exchange(DEPTH);
	CHECK(tear_down());
	return NULL;
}

static void *cancel_self_and_make_qps(void *unused)
{
	pthread_cancel(pthread_self());
	exchange(DEPTH);
	for (;;)
		new_qp();
}

static void run_thread(void *(*work)(void *), size_t stack)
{
	pthread_attr_t attr;
	pthread_t thread;

	CHECK(!pthread_attr_init(&attr) && !pthread_attr_setstacksize(&attr, stack));
	CHECK(!pthread_create(&thread, &attr, work, NULL) && !pthread_join(thread, NULL));
}

static void fork_children(void)
{
	pthread_t thread;
	int status;

	CHECK(!ibv_fork_init());
	start();
	CHECK(!pthread_create(&thread, NULL, keep_exchanging, NULL));
	for (int child = 0; child < 20; child++) {
		if (!fork()) {
			ibv_destroy_qp(qp);
			ibv_destroy_ah(ah);
			ibv_destroy_cq(cq);
			_exit(0);
		}
		CHECK(wait(&status) > 0 && status == 0);
	}
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
	usleep(10000);
	CHECK(!ibv_req_notify_cq(cq, 0));
	exchange(DEPTH);
	CHECK(!ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
}

/* Without the right to be real-time, the helper thread is made as weak as can be instead. */
static void starve_the_helper(void)
{
	struct sched_param priority = { 1 }, none = { 0 };
	struct rlimit limit = { 5000000, 5000000 };
	cpu_set_t cpu;

	CPU_ZERO(&cpu);
	CPU_SET(sched_getcpu(), &cpu);
	CHECK(!sched_setaffinity(0, sizeof(cpu), &cpu) && !setrlimit(RLIMIT_RTTIME, &limit));
	if (!sched_setscheduler(0, SCHED_FIFO, &priority)) {
		CHECK(!sched_setscheduler(0, SCHED_OTHER, &none));
		start();
		CHECK(!sched_setscheduler(0, SCHED_FIFO, &priority));
	} else {
		CHECK(!sched_setscheduler(0, SCHED_IDLE, &none));
		start();
	}
	for (int round = 0; round < 200; round++) {
		exchange(1 + round % 50);
		usleep(round % 10 ? 0 : 3000);
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (!strcmp(argv[1], "signal")) {
		start();
		signal(SIGALRM, on_alarm);
		setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 2000 }, NULL);
		keep_exchanging(NULL);
	} else if (!strcmp(argv[1], "exit")) {
		start();
		CHECK(!pthread_create(&thread, NULL, keep_exchanging, NULL));
		usleep(5000);
	} else if (!strcmp(argv[1], "fork")) {
		fork_children();
	} else if (!strcmp(argv[1], "cancel")) {
		start();
		run_thread(cancel_self_and_make_qps, 1 << 20);
		exchange(DEPTH);
		CHECK(tear_down());
	} else if (!strcmp(argv[1], "real-time")) {
		starve_the_helper();
	} else {
		CHECK(!strcmp(argv[1], "stack"));
		run_thread(whole_life, 20 << 10);
	}
	puts("done");
	return 0;
}

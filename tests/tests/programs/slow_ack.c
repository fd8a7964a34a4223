/* Preloaded, this holds a thread up after it acknowledges a disconnection, as a busy CPU might. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	int (*next)(struct rdma_cm_event *) = dlsym(RTLD_NEXT, "rdma_ack_cm_event");
	int is_last = event->event == RDMA_CM_EVENT_DISCONNECTED;
	int result = next(event);

	if (is_last)
		usleep(100000);
	return result;
}

/* Leaves that thread the time to go on. */
__attribute__((destructor)) static void linger(void)
{
	usleep(300000);
}

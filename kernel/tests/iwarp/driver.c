// SPDX-License-Identifier: GPL-2.0-only
/* The real qed_iwarp.c, with its allocations counted and its locking watched. */

#include <linux/if_vlan.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include "harness.h"

int live_allocations;
int unlocked_walks;
void (*other_cpu)(void);

static bool iw_lock_held;

static noinline void *counted_alloc(size_t size)
{
	void *memory;

	if (step_fails(_RET_IP_))
		return NULL;

	memory = kzalloc(size, GFP_KERNEL);
	live_allocations += !!memory;
	return memory;
}

static void counted_free(const void *memory)
{
	live_allocations -= !!memory;
	kfree(memory);
}

static __always_inline void *counted_dma_alloc(struct device *dev, size_t size,
					       dma_addr_t *address, gfp_t flags)
{
	void *memory = counted_alloc(size);

	*address = (uintptr_t)memory;
	return memory;
}

static void counted_dma_free(struct device *dev, size_t size, void *memory,
			     dma_addr_t address)
{
	counted_free(memory);
}

void let_other_cpu_run(void)
{
	if (other_cpu && !iw_lock_held)
		other_cpu();
}

static void watched_lock(spinlock_t *lock)
{
	let_other_cpu_run();
	spin_lock_bh(lock);
	iw_lock_held |= lock == &hwfn->p_rdma_info->iwarp.iw_lock;
}

static void watched_unlock(spinlock_t *lock)
{
	iw_lock_held &= lock != &hwfn->p_rdma_info->iwarp.iw_lock;
	spin_unlock_bh(lock);
	let_other_cpu_run();
}

static struct list_head *watched_list(struct list_head *list)
{
	struct qed_iwarp_info *iwarp = &hwfn->p_rdma_info->iwarp;

	if (list == &iwarp->listen_list || list == &iwarp->ep_list)
		unlocked_walks += !iw_lock_held;
	return list;
}

#undef kzalloc
#undef kcalloc
#undef list_first_entry
#define kzalloc(size, flags)		counted_alloc(size)
#define kcalloc(n, size, flags)		counted_alloc(array_size(n, size))
#define kfree(memory)			counted_free(memory)
#define dma_alloc_coherent		counted_dma_alloc
#define dma_free_coherent		counted_dma_free
#define spin_lock_bh(lock)		watched_lock(lock)
#define spin_unlock_bh(lock)		watched_unlock(lock)
/* Every walk of a list starts with this. */
#define list_first_entry(list, type, member) \
	list_entry(watched_list(list)->next, type, member)

#include "qed_iwarp.c"

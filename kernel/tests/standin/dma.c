// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * DMA for the stand-in's devices. Bus addresses are physical ones. It keeps
 * count, so that a test sees a leak or a second free, and fails on request.
 */

#include <linux/dma-map-ops.h>
#include <linux/module.h>
#include <linux/xarray.h>

#include "standin.h"

static int buffers;
module_param(buffers, int, 0444);
MODULE_PARM_DESC(buffers, "Coherent buffers that are allocated");

static int bad_frees;
module_param(bad_frees, int, 0444);
MODULE_PARM_DESC(bad_frees, "Attempts to free what was not allocated");

static int mappings;
module_param(mappings, int, 0444);
MODULE_PARM_DESC(mappings, "Scatterlists that are mapped, one for each umem");

static int fail_allocation;
module_param(fail_allocation, int, 0644);
MODULE_PARM_DESC(fail_allocation, "Fail the Nth coherent allocation from now");

/* The coherent buffers, by page number. Its lock covers the counts too. */
static DEFINE_XARRAY(allocated);

static void count(int *counter, int change)
{
	xa_lock(&allocated);
	*counter += change;
	xa_unlock(&allocated);
}

static void *alloc_buffer(struct device *device, size_t size,
			  dma_addr_t *address, gfp_t gfp, unsigned long attrs)
{
	void *buffer;

	if (fail_allocation && !--fail_allocation)
		return NULL;
	buffer = alloc_pages_exact(size, gfp | __GFP_ZERO);
	if (!buffer)
		return NULL;
	*address = virt_to_phys(buffer);
	if (xa_insert(&allocated, PHYS_PFN(*address), buffer, gfp)) {
		free_pages_exact(buffer, size);
		return NULL;
	}
	count(&buffers, 1);
	return buffer;
}

static void free_buffer(struct device *device, size_t size, void *buffer,
			dma_addr_t address, unsigned long attrs)
{
	if (xa_cmpxchg(&allocated, PHYS_PFN(address), buffer, NULL, 0) != buffer) {
		count(&bad_frees, 1);
		return;
	}
	count(&buffers, -1);
	free_pages_exact(buffer, size);
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 19, 0)
static dma_addr_t map_phys(struct device *device, phys_addr_t address, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	return address;
}
#define SINGLE_MAPPINGS	.map_phys = map_phys, .unmap_phys = unmap_single
#else
static dma_addr_t map_page(struct device *device, struct page *page,
			   unsigned long offset, size_t size,
			   enum dma_data_direction direction, unsigned long attrs)
{
	return page_to_phys(page) + offset;
}
#define SINGLE_MAPPINGS	.map_page = map_page, .unmap_page = unmap_single
#endif

static void unmap_single(struct device *device, dma_addr_t address, size_t size,
			 enum dma_data_direction direction, unsigned long attrs)
{
}

static int map_sg(struct device *device, struct scatterlist *list, int entries,
		  enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *sg;
	int i;

	for_each_sg(list, sg, entries, i) {
		sg_dma_address(sg) = sg_phys(sg);
		sg_dma_len(sg) = sg->length;
	}
	count(&mappings, 1);
	return entries;
}

static void unmap_sg(struct device *device, struct scatterlist *list, int entries,
		     enum dma_data_direction direction, unsigned long attrs)
{
	count(&mappings, -1);
}

const struct dma_map_ops standin_dma_ops = {
	.alloc = alloc_buffer,
	.free = free_buffer,
	SINGLE_MAPPINGS,
	.map_sg = map_sg,
	.unmap_sg = unmap_sg,
};

/* Whatever qedr leaked stays leaked. */
void standin_dma_forget(void)
{
	xa_destroy(&allocated);
}

/* perftest ties its XRC domains to /tmp/xrc_domain*, leaves those files behind, and fails if
 * another user's are there. Preloaded, this gives it anonymous files instead.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

int open(const char *path, int flags, unsigned int mode)
{
	static const char shared[] = "/tmp/xrc_domain";
	int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open");

	if (strncmp(path, shared, strlen(shared)) == 0)
		return memfd_create("xrc_domain", 0);
	return next(path, flags, mode);
}

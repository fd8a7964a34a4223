/* Makes the simulator, and all that runs on it, believe that pages have 16 KiB. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 16384

long sysconf(int name)
{
	long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");

	return name == _SC_PAGESIZE ? PAGE : real(name);
}

/* Callers round a mapping's address down to a page when they unmap it, so it must start on one. */
void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
	__typeof__(&mmap64) real = dlsym(RTLD_NEXT, "mmap64");

	if (!address) {
		void *room = real(NULL, length + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (room == MAP_FAILED)
			return room;
		address = (void *)(((uintptr_t)room + PAGE - 1) / PAGE * PAGE);
		flags |= MAP_FIXED;
	}
	return real(address, length, protection, flags, fd, offset);
}

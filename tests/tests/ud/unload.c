/* Starts UD in a plug-in, unloads that and libibverbs with it, and then sends to its QP. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	void *plugin = dlopen(argv[1], RTLD_NOW);
	unsigned (*start)(void) = dlsym(plugin, "start");
	struct sockaddr_in qp = { AF_INET, htons(start() & 0xffff), { inet_addr("192.0.2.1") } };
	char probe[24] = "qUD\1\1", echo[24];
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	dlclose(plugin);
	sendto(fd, probe, sizeof(probe), 0, (struct sockaddr *)&qp, sizeof(qp));
	return read(fd, echo, sizeof(echo)) != sizeof(echo);
}

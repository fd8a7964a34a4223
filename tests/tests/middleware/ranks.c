/*
 * Checks MPI_Alltoall, MPI_Put, MPI_Get and MPI_Accumulate, from one element to a size that needs
 * the rendezvous protocol. With an argument, rank 0 instead writes its process id to that file once
 * the ranks have met, and they all stay until they are killed.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RANKS = 4, LONGEST = 1 << 14 };
static long out[RANKS * LONGEST], in[RANKS * LONGEST], checked;
static int rank, ranks;

static long value(int from, int to, int count, long i)
{
	return ((from * 10L + to) * 100000 + count) * 100000 + i;
}

static void expect(const char *operation, long found, long wanted)
{
	checked++;
	if (found == wanted)
		return;
	fprintf(stderr, "rank %d: %s gave %ld for %ld\n", rank, operation, found, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void all_to_all(int count)
{
	for (long i = 0; i < ranks * count; i++)
		out[i] = value(rank, i / count, count, i % count);
	MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
	for (long i = 0; i < ranks * count; i++)
		expect("all-to-all", in[i], value(i / count, rank, count, i % count));
}

/* Each rank puts into the next one's window, adds to that, and reads the window after it. */
static void one_sided(MPI_Win window, const long *exposed, int count)
{
	int previous = (rank + ranks - 1) % ranks, next = (rank + 1) % ranks;
	int after = (rank + 2) % ranks;

	for (long i = 0; i < count; i++)
		out[i] = value(rank, next, count, i);
	MPI_Win_fence(0, window);
	MPI_Put(out, count, MPI_LONG, next, 0, count, MPI_LONG, window);
	MPI_Win_fence(0, window);
	for (long i = 0; i < count; i++)
		expect("put", exposed[i], value(previous, rank, count, i));
	MPI_Win_fence(0, window);
	MPI_Accumulate(out, 1, MPI_LONG, next, 0, 1, MPI_LONG, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Get(in, count, MPI_LONG, after, 0, count, MPI_LONG, window);
	MPI_Win_fence(0, window);
	for (long i = 0; i < count; i++)
		expect("get", in[i], value(next, after, count, i) * (i ? 1 : 2));
}

int main(int argc, char **argv)
{
	static long exposed[LONGEST];
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc > 1) {
		all_to_all(1);
		if (rank == 0) {
			FILE *file = fopen(argv[1], "w");

			fprintf(file, "%d\n", getpid());
			fclose(file);
		}
		for (;;)
			pause();
	}
	MPI_Win_create(exposed, sizeof(exposed), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (int count = 1; count <= LONGEST; count *= 128) {
		all_to_all(count);
		one_sided(window, exposed, count);
	}
	MPI_Win_free(&window);
	printf("rank %d of %d checked %ld values\n", rank, ranks, checked);
	return MPI_Finalize();
}

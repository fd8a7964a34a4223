/* Checks MPI_Allreduce, from one element to a size that needs the rendezvous protocol. */
#include <mpi.h>
#include <stdio.h>

enum { LONGEST = 1 << 18 };
static long mine[LONGEST], sums[LONGEST];

int main(int argc, char **argv)
{
	int rank, ranks;
	long checked = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 1; count <= LONGEST; count *= 8) {
		for (long i = 0; i < count; i++)
			mine[i] = (rank + 1) * (i + count);
		MPI_Allreduce(mine, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		for (long i = 0; i < count; i++, checked++) {
			if (sums[i] != ranks * (ranks + 1) / 2 * (i + count)) {
				fprintf(stderr, "rank %d: sum %ld of %d is wrong\n", rank, i, count);
				MPI_Abort(MPI_COMM_WORLD, 1);
			}
		}
	}
	printf("rank %d of %d checked %ld sums\n", rank, ranks, checked);
	return MPI_Finalize();
}

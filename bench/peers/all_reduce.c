// Prints the median microseconds of MPI_Allreduce on so many bytes of f32, in place.
// The method is that of bench/collective.go: a sample is the mean of a run of sums, back to back, on fresh data.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALL_BYTES = 64 << 10, SMALL_RUN = 16, LARGE_RUN = 2, FEWEST_SAMPLES = 3, MOST_SAMPLES = 1 << 16 };
static const double SECONDS = 0.25;

static double sample(float *data, int count) {
    for (int i = 0; i < count; i++) data[i] = (float)(1 + i % 251);
    int run = count <= SMALL_BYTES / 4 ? SMALL_RUN : LARGE_RUN;
    double start = MPI_Wtime();
    for (int i = 0; i < run; i++) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / run;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    int rank, count = argc == 2 ? atoi(argv[1]) / 4 : 0;
    float *data = count > 0 ? aligned_alloc(64, ((size_t)count + 15) / 16 * 64) : NULL;
    if (!data) {
        fprintf(stderr, "usage: mpirun -n RANKS %s BYTES\n", argv[0]);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sample(data, count); // makes the connections

    // Rank 0's clock says when to stop.
    static double samples[MOST_SAMPLES];
    int taken = 0, more = 1;
    for (double start = MPI_Wtime(); more;) {
        samples[taken++] = sample(data, count);
        more = taken < FEWEST_SAMPLES || (taken < MOST_SAMPLES && MPI_Wtime() - start < SECONDS);
        MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    qsort(samples, (size_t)taken, sizeof *samples, ascending);
    if (rank == 0) printf("%.3f\n", samples[taken / 2] * 1e6);
    free(data);
    return MPI_Finalize();
}

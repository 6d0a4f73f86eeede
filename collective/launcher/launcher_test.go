package launcher

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"exoc/collective"
	"exoc/collective/meet"
)

// find takes variables apart at spaces. Any of them may name the one file, "f".
func find(variables, file string) (*meet.Config, error) {
	values := map[string]string{}
	for field := range strings.SplitSeq(variables, " ") {
		name, value, _ := strings.Cut(field, "=")
		values[name] = value
	}
	return Find(Environment{
		Get:      func(name string) string { return values[name] },
		Open:     func(path string) (fs.File, error) { return fstest.MapFS{"f": {Data: []byte(file)}}.Open(path) },
		Terminal: values["TERMINAL"] != "",
	})
}

// The variables are as Open MPI 4.1 and 5.0, MPICH 4, Slurm 22.05 and mlx 0.32 set them.
const (
	mpi4 = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_NAMESPACE=1676738561 " +
		"OMPI_MCA_orte_hnp_uri=1676738560.0;tcp://192.0.2.2,172.17.0.1:41797;tcp6://[fd00::2]:41399 "
	mpi5   = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_NAMESPACE=prterun-mac-2-5605@1 "
	mpich  = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1 "
	sbatch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_NODEID=0 SLURM_JOB_NODELIST=gpu[01-04] "
	srun   = sbatch + "SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=r[2-3]gpu[08-11,20],cpu1 "
	hosts  = `[["10.0.0.1:32323", "10.0.1.1:32324"], ["fd00::2:32325"]]`
	matrix = `[[null, "rdma_en2", null], [["rdma_en3", "rdma_en4"], null, "rdma_en5"], [null, "rdma_en6", null]]`
)

var (
	ringConfig  = &meet.Config{Rank: 1, Size: 2, Ring: [][]string{{"10.0.0.1:32323", "10.0.1.1:32324"}, {"[fd00::2]:32325"}}}
	jacclConfig = &meet.Config{Rank: 1, Size: 3, Coordinator: "10.0.0.1:1", Devices: []string{"rdma_en3", "", "rdma_en5"}}
)

// A want's port of 0 stands for the job's own.
var cases = []struct {
	name, variables, file string
	want                  *meet.Config
	refusal               string
}{
	{name: "no launcher", variables: "EXOC_KEY=k EXOC_COORDINATOR=a:1 MASTER_ADDR=a"},
	{name: "by hand", variables: "EXOC_RANK=1\r EXOC_RANKS=2\r EXOC_COORDINATOR=a:1\r EXOC_KEY=k\r", want: &meet.Config{Rank: 1, Size: 2, Coordinator: "a:1", Key: "k"}},
	{name: "one rank by hand turns a launcher off", variables: srun + "EXOC_RANK=0 EXOC_RANKS=1"},
	{name: "no size", variables: "EXOC_RANK=0", refusal: `EXOC_RANKS is ""`},
	{name: "no rank", variables: "EXOC_RANKS=2", refusal: `EXOC_RANK is ""`},
	{name: "ranks count from 0", variables: "EXOC_RANK=2 EXOC_RANKS=2", refusal: "from 0 to 1"},
	{name: "no coordinator", variables: "EXOC_RANK=0 EXOC_RANKS=2", refusal: "set EXOC_COORDINATOR"},
	{name: "no port", variables: "EXOC_RANK=0 EXOC_RANKS=2 EXOC_COORDINATOR=a", refusal: "not HOST:PORT"},

	{name: "ring", variables: "MLX_RANK=1 MLX_HOSTFILE=f", file: hosts + "\n", want: ringConfig},
	{name: "ring from Notepad", variables: "MLX_RANK=1 MLX_HOSTFILE=f", file: "\ufeff" + strings.ReplaceAll(hosts, " ", "\r\n"), want: ringConfig},
	{name: "ring in UTF-16", variables: "MLX_RANK=1 MLX_HOSTFILE=f", file: "\xff\xfe" + strings.Join(strings.Split(hosts, ""), "\x00") + "\x00", want: ringConfig},
	{
		name: "exo's ring", variables: "MLX_RANK=0 MLX_HOSTFILE=f", file: `["0.0.0.0:5", "10.0.0.2:5", "198.51.100.1:0", "10.0.0.4:5"]`,
		want: &meet.Config{Size: 4, Ring: [][]string{{"0.0.0.0:5"}, {"10.0.0.2:5"}, {"198.51.100.1:0"}, {"10.0.0.4:5"}}},
	},
	{name: "a ring without ports", variables: "MLX_RANK=0 MLX_HOSTFILE=f", file: `["10.0.0.1", "10.0.0.2"]`, refusal: "not HOST:PORT"},
	{name: "ring of one host", variables: "MLX_RANK=0 MLX_HOSTFILE=f", file: "\n"},
	{name: "a blank ring has no rank 1", variables: "MLX_RANK=1 MLX_HOSTFILE=f", refusal: "from 0 to 0"},
	{name: "the launcher's own hostfile", variables: "MLX_RANK=0 MLX_HOSTFILE=f", file: `[{"ssh": "a"}]`, refusal: "a list for each rank"},
	{name: "no hostfile", variables: "MLX_RANK=0 MLX_HOSTFILE=g", refusal: "does not exist"},
	{name: "a host with no address", variables: "MLX_RANK=0 MLX_HOSTFILE=f", file: `[["a:1"], []]`, refusal: "no address for rank 1"},
	{name: "only a rank", variables: "MLX_RANK=0", refusal: "none of MLX_HOSTFILE"},
	{name: "jaccl", variables: "MLX_RANK=1 MLX_IBV_DEVICES=f MLX_JACCL_COORDINATOR=10.0.0.1:1", file: matrix, want: jacclConfig},
	{name: "its older name", variables: "MLX_RANK=1 MLX_JACCL_DEVICES=f MLX_JACCL_COORDINATOR=10.0.0.1:1", file: matrix, want: jacclConfig},
	{name: "its own names", variables: "JACCL_RANK=1 JACCL_IBV_DEVICES=f JACCL_COORDINATOR=10.0.0.1:1", file: matrix, want: jacclConfig},
	{name: "a short row", variables: "MLX_RANK=0 MLX_IBV_DEVICES=f", file: `[[null, "a"], ["b"]]`, refusal: "row 1"},
	{name: "half a cable", variables: "MLX_RANK=0 MLX_IBV_DEVICES=f", file: `[[null, "a"], [null, null]]`, refusal: "only one end"},
	{name: "nccl", variables: "MLX_RANK=1 MLX_WORLD_SIZE=2 NCCL_HOST_IP=a NCCL_PORT=1", want: &meet.Config{Rank: 1, Size: 2, Coordinator: "a:1"}},

	{name: "Open MPI 4", variables: mpi4, want: &meet.Config{Rank: 1, Size: 2, Job: "1676738561", Coordinator: "192.0.2.2:0"}},
	{name: "on one machine, in a Slurm job", variables: srun + mpi4 + "OMPI_COMM_WORLD_LOCAL_SIZE=2", want: &meet.Config{Rank: 1, Size: 2, Job: "1676738561"}},
	{name: "rank 0 is not with mpirun", variables: mpi4 + "OMPI_COMM_WORLD_RANK=0 OMPI_MCA_orte_local_daemon_uri=other", refusal: "set EXOC_COORDINATOR"},
	{name: "Open MPI 5", variables: mpi5 + "PMIX_HOSTNAME=Mac-2.local", want: &meet.Config{Size: 2, Job: "prterun-mac-2-5605@1", Coordinator: "mac-2:0"}},
	{name: "nor is it here", variables: mpi5 + "PMIX_HOSTNAME=other", refusal: "set EXOC_COORDINATOR"},
	{name: "mpirun -np 1", variables: mpi5 + "OMPI_COMM_WORLD_SIZE=1"},
	{name: "a stray variable", variables: "OMPI_COMM_WORLD_RANK=0", refusal: "to run alone, unset OMPI_COMM_WORLD_RANK"},
	{name: "too many", variables: mpi5 + "OMPI_COMM_WORLD_SIZE=1000", refusal: "OMPI_COMM_WORLD_SIZE"},
	{name: "Hydra", variables: mpich + "MASTER_ADDR=fd00::1 MASTER_PORT=5", want: &meet.Config{Rank: 1, Size: 2, Job: "hydra ", Coordinator: "[fd00::1]:5"}},
	{name: "Hydra names no host", variables: mpich, refusal: "set EXOC_COORDINATOR"},

	{name: "srun", variables: srun, want: &meet.Config{Size: 4, Job: "slurm 7.3", Coordinator: "r2gpu08:0"}},
	{name: "the user knows better", variables: srun + "MASTER_ADDR=b EXOC_COORDINATOR=a:1", want: &meet.Config{Size: 4, Job: "slurm 7.3", Coordinator: "a:1"}},
	{name: "srun on one node", variables: srun + "SLURM_STEP_NUM_NODES=1", want: &meet.Config{Size: 4, Job: "slurm 7.3"}},
	{name: "srun -n 1", variables: srun + "SLURM_STEP_NUM_TASKS=1"},
	{name: "a batch script", variables: sbatch},
	{name: "the shell of salloc", variables: srun + "SLURM_STEP_ID=4294967290"},
	{name: "srun --pty bash", variables: srun + "SLURM_PTY_PORT=1 TERMINAL=1"},
	{name: "srun from that shell", variables: srun + "SLURM_PTY_PORT=1 SLURM_STEP_NUM_NODES=1", want: &meet.Config{Size: 4, Job: "slurm 7.3"}},
}

func TestFind(t *testing.T) {
	for _, tc := range cases {
		got, err := find(tc.variables, tc.file)
		if got != nil {
			got.Coordinator = regexp.MustCompile(`:(29|30|31)\d\d\d$`).ReplaceAllString(got.Coordinator, ":0")
		}
		if diff := cmp.Diff(tc.want, got); diff != "" || (err != nil) != (tc.refusal != "") || !strings.Contains(fmt.Sprint(err), tc.refusal) {
			t.Errorf("%s: got %v, want %q (-want +got):\n%s", tc.name, err, tc.refusal, diff)
		}
	}
}

func FuzzFind(f *testing.F) {
	for _, tc := range cases {
		f.Add(tc.variables, tc.file)
	}
	f.Fuzz(func(t *testing.T, variables, file string) {
		c, _ := find(variables, file)
		if c != nil && (c.Size < 2 || c.Size > collective.MaxRanks || c.Rank < 0 || c.Rank >= c.Size ||
			c.Ring != nil && (len(c.Ring) != c.Size || c.Coordinator != "") || c.Devices != nil && len(c.Devices) != c.Size ||
			c.Coordinator != "" && checkAddress("", c.Coordinator) != nil) {
			t.Errorf("got %+v", c)
		}
	})
}

package launcher

import (
	"regexp"
	"strings"
)

var (
	// Open MPI tells where mpirun runs: version 4 by its addresses, and version 5 in the job's name.
	mpirunAddress = regexp.MustCompile(`;tcp://([0-9.]+)`)
	mpirunHost    = regexp.MustCompile(`^(?:prterun|mpirun|mpiexec)-(.+)-\d+@\d+$`)
	// In a list such as "gpu[08-11,20],cpu1" the first host has the first number of each pair of brackets.
	hostRange = regexp.MustCompile(`\[(\d+)[^\]]*\]`)
)

// openMPI looks for rank 0 beside mpirun, where it is by default. If it is not, it alone can tell, and its failure ends the job.
func openMPI(e Environment) (l launch, err error) {
	l.Rank, l.Size, err = e.place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
	_, l.Job = e.first("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
	l.oneMachine = e.is("OMPI_COMM_WORLD_LOCAL_SIZE", l.Size)
	var beside bool
	if uri := e.Get("OMPI_MCA_orte_hnp_uri"); mpirunAddress.MatchString(uri) {
		l.host, beside = mpirunAddress.FindStringSubmatch(uri)[1], uri == e.Get("OMPI_MCA_orte_local_daemon_uri")
	} else if match := mpirunHost.FindStringSubmatch(l.Job); match != nil {
		l.host, beside = match[1], shortName(match[1]) == shortName(e.Get("PMIX_HOSTNAME"))
	}
	if l.Rank == 0 && !beside {
		l.host = ""
	}
	return l, err
}

func shortName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return strings.ToLower(name)
}

// hydra is the launcher of MPICH and of Intel's MPI. Its variables name neither the job nor a host.
func hydra(e Environment) (l launch, err error) {
	l.Rank, l.Size, err = e.place("PMI_RANK", "PMI_SIZE")
	l.Job, l.oneMachine = "hydra "+e.Get("SLURM_JOB_ID"), e.is("MPI_LOCALNRANKS", l.Size)
	return l, err
}

// slurm takes only the tasks of a step for ranks. A batch script and the shell of salloc have step numbers from
// the top of 32 bits, if any, and a shell under srun --pty is its user's alone. Tasks started from there inherit its
// variable, but not its terminal.
func slurm(e Environment) (l launch, err error) {
	const lastStep = 0xffffffef
	_, step := e.first("SLURM_STEP_ID", "SLURM_STEPID")
	if _, err := e.number(0, lastStep, "SLURM_STEP_ID", "SLURM_STEPID"); err != nil || e.Terminal && e.Get("SLURM_PTY_PORT") != "" {
		return l, nil //nolint:nilerr // it is no rank
	}
	l.Rank, l.Size, err = e.place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
	l.Job, l.oneMachine = "slurm "+e.Get("SLURM_JOB_ID")+"."+step, e.is("SLURM_STEP_NUM_NODES", 1)
	if _, hosts := e.first("SLURM_STEP_NODELIST"); l.Rank != 0 || e.is("SLURM_NODEID", 0) {
		l.host, _, _ = strings.Cut(hostRange.ReplaceAllString(hosts, "$1"), ",")
	}
	return l, err
}

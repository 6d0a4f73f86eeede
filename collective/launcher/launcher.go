// Package launcher reads what mlx.launch, mpirun, srun or a user has told a process of its place among ranks.
// It only parses: it opens no socket, and resolves no name.
package launcher

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net"
	"strconv"
	"strings"

	"exoc/collective"
	"exoc/collective/meet"
)

// Environment is a process's variables, and the files that they name.
type Environment struct {
	Get  func(name string) string
	Open func(path string) (fs.File, error)
	// Terminal says that standard input or standard error is one.
	Terminal bool
}

// launch is what one launcher says.
type launch struct {
	meet.Config
	// oneMachine says that all ranks are here. Otherwise host is that of rank 0, if the launcher tells.
	oneMachine bool
	host       string
}

// launchers are known by any of some variables. One may run inside another, as mpirun does in a Slurm job, so the inner come first.
var launchers = []struct {
	name  string
	signs []string
	read  func(Environment) (launch, error)
}{
	{"hand", []string{"EXOC_RANK", "EXOC_RANKS"}, byHand},
	{"mlx.launch", mlxRank, mlx},
	{"mpirun", []string{"OMPI_COMM_WORLD_RANK"}, openMPI},
	{"mpiexec", []string{"MPI_LOCALNRANKS"}, hydra},
	{"srun", []string{"SLURM_STEP_NUM_TASKS"}, slurm},
}

// Find returns the process's place, with no Transport. It is nil if there is no launcher, or only one rank.
func Find(e Environment) (*meet.Config, error) {
	for _, launcher := range launchers {
		sign, value := e.first(launcher.signs...)
		if value == "" {
			continue
		}
		l, err := launcher.read(e)
		if err == nil && l.Size < 2 {
			return nil, nil
		} else if err == nil {
			err = l.locate(e)
		}
		if err != nil {
			return nil, fmt.Errorf("started as a rank by %s (to run alone, unset %s): %w", launcher.name, sign, err)
		}
		_, l.Key = e.first("EXOC_KEY")
		return &l.Config, nil
	}
	return nil, nil
}

func byHand(e Environment) (l launch, err error) {
	l.Rank, l.Size, err = e.place("EXOC_RANK", "EXOC_RANKS")
	return l, err
}

// locate settles where the ranks meet. What the user says goes before what follows from the launcher.
func (l *launch) locate(e Environment) error {
	if _, address := e.first("EXOC_COORDINATOR"); address != "" {
		l.Coordinator, l.Ring = address, nil
		return checkAddress("EXOC_COORDINATOR", address)
	} else if l.Coordinator != "" || l.Ring != nil || l.oneMachine {
		return nil
	}
	_, host := e.first("MASTER_ADDR")
	_, port := e.first("MASTER_PORT")
	if host = cmp.Or(strings.Trim(host, "[]"), l.host); host == "" {
		return fmt.Errorf("nothing says where rank 0 is; set EXOC_COORDINATOR on every rank to its address and a free port, such as 10.0.0.1:%d", firstPort)
	}
	l.Coordinator = net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(firstPort+int(crc32.ChecksumIEEE([]byte(l.Job))%ports))))
	return checkAddress("MASTER_ADDR and MASTER_PORT", l.Coordinator)
}

// A job's own port is below those that systems hand out, so that jobs that share a machine seldom collide.
const firstPort, ports = 29500, 2500

// first returns the first of some variables that is set, or else the first name. A file of variables may have left a \r on it.
func (e Environment) first(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(e.Get(name)); value != "" {
			return name, value
		}
	}
	return names[0], ""
}

func (e Environment) number(least, most int, names ...string) (int, error) {
	name, value := e.first(names...)
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s is %.40q; it must be a number from %d to %d", name, value, least, most)
	}
	return n, nil
}

func (e Environment) place(rankName, sizeName string) (rank, size int, err error) {
	if size, err = e.number(1, collective.MaxRanks, sizeName); err == nil {
		rank, err = e.number(0, size-1, rankName)
	}
	return rank, size, err
}

// is reports whether a variable holds a number.
func (e Environment) is(name string, n int) bool {
	_, err := e.number(n, n, name)
	return err == nil
}

func checkAddress(source, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" || number == 0 {
		return fmt.Errorf("the address %.80q, from %s, is not HOST:PORT, such as 10.0.0.1:%d", address, source, firstPort)
	}
	return nil
}

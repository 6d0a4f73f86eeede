package launcher

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"exoc/collective"
)

var (
	mlxRank        = []string{"JACCL_RANK", "MLX_RANK"}
	mlxDevices     = []string{"JACCL_IBV_DEVICES", "MLX_IBV_DEVICES", "MLX_JACCL_DEVICES"}
	mlxCoordinator = []string{"JACCL_COORDINATOR", "MLX_JACCL_COORDINATOR"}
)

const maxFileBytes = 1 << 20

// mlx reads the variables of whichever back end mlx.launch chose. With "mpi" it only calls mpirun.
func mlx(e Environment) (l launch, err error) {
	if name, path := e.first(mlxDevices...); path != "" {
		return jaccl(e, name)
	} else if _, path := e.first("MLX_HOSTFILE"); path != "" {
		return ring(e)
	} else if _, size := e.first("MLX_WORLD_SIZE"); size == "" {
		return l, errors.New("it gave a rank, but none of MLX_HOSTFILE, MLX_IBV_DEVICES and MLX_WORLD_SIZE; set one")
	}
	if l.Rank, l.Size, err = e.place("MLX_RANK", "MLX_WORLD_SIZE"); err != nil {
		return l, err
	}
	_, host := e.first("NCCL_HOST_IP")
	_, port := e.first("NCCL_PORT")
	l.Coordinator = net.JoinHostPort(host, port)
	return l, checkAddress("NCCL_HOST_IP and NCCL_PORT", l.Coordinator)
}

// ring also reads the lists of exo, which have one bare address for each rank, with the port 0 if it is no neighbour.
func ring(e Environment) (l launch, err error) {
	hosts, rank, err := rows[oneOrMore](e, "MLX_HOSTFILE", `[["10.0.0.1:32323"], ["10.0.0.2:32324"]]`)
	if err != nil {
		return l, err
	}
	l.Rank, l.Size = rank, len(hosts)
	for rank, addresses := range hosts {
		if len(addresses) == 0 {
			return l, fmt.Errorf("MLX_HOSTFILE has no address for rank %d", rank)
		}
		for i := range addresses {
			if addresses[i], err = mlxAddress("MLX_HOSTFILE", addresses[i]); err != nil && !strings.HasSuffix(addresses[i], ":0") {
				return l, err
			}
		}
		l.Ring = append(l.Ring, addresses)
	}
	return l, nil
}

// oneOrMore is null, a string, or a list of them.
type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*o = oneOrMore{""}
		return json.Unmarshal(data, &(*o)[0])
	}
	return json.Unmarshal(data, (*[]string)(o))
}

// jaccl reads each rank's devices towards each other. Of several cables both ends take the first.
func jaccl(e Environment, variable string) (l launch, err error) {
	matrix, rank, err := rows[[]oneOrMore](e, variable, `[[null, "rdma_en2"], ["rdma_en3", null]]`)
	if err != nil || len(matrix) < 2 {
		return l, err
	}
	l.Rank, l.Size, l.Devices = rank, len(matrix), make([]string, len(matrix))
	for i, row := range matrix {
		if len(row) != l.Size {
			return l, fmt.Errorf("row %d of %s has %d entries for %d ranks", i, variable, len(row), l.Size)
		}
	}
	for peer, own := range matrix[rank] {
		if back := matrix[peer][rank]; (len(own) == 0) != (len(back) == 0) {
			return l, fmt.Errorf("%s has a device at only one end of the cable between ranks %d and %d", variable, rank, peer)
		} else if len(own) > 0 && peer != rank {
			l.Devices[peer] = own[0]
		}
	}
	if name, address := e.first(mlxCoordinator...); address != "" {
		l.Coordinator, err = mlxAddress(name, address)
	}
	return l, err
}

// mlxAddress adds the brackets that mlx.launch leaves off an IPv6 address.
func mlxAddress(source, address string) (string, error) {
	address = strings.TrimSpace(address)
	if i := strings.LastIndex(address, ":"); i > 0 && address[0] != '[' {
		address = net.JoinHostPort(address[:i], address[i+1:])
	}
	return address, checkAddress(source, address)
}

// rows reads the JSON file that a variable names, which has a list for each rank. For one host mlx.launch leaves it blank.
func rows[T any](e Environment, variable, example string) (all []T, rank int, err error) {
	_, path := e.first(variable)
	file, err := e.Open(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", variable, err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	switch {
	case err != nil:
		return nil, 0, fmt.Errorf("%s: %w", variable, err)
	case len(text) > maxFileBytes:
		return nil, 0, fmt.Errorf("%s: %s is larger than %d MiB", variable, path, maxFileBytes>>20)
	case len(bytes.TrimSpace(text)) == 0:
	case json.Unmarshal(text, &all) != nil:
		return nil, 0, fmt.Errorf("%s: %s is not JSON with a list for each rank, such as %s", variable, path, example)
	case len(all) > collective.MaxRanks:
		return nil, 0, fmt.Errorf("%s: %s has %d ranks; the most is %d", variable, path, len(all), collective.MaxRanks)
	}
	rank, err = e.number(0, max(len(all), 1)-1, mlxRank...)
	return all, rank, err
}

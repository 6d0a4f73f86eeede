// Command exoc runs one large model across the machines that you own.
package main

import (
	"os"

	"exoc/cli"
)

func main() { os.Exit(cli.Main(os.Args, os.Stdin, os.Stdout, os.Stderr)) }

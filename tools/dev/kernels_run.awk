# Reads a ctest log. Prints the demo's output and which kernels ran on each processor, and fails if
# a kernel ran on none.

/^[0-9]+\/[0-9]+ Test: / {
  program = cpu = $3
  sub(/\..*/, "", program)
  if (!sub(/^[^.]*\./, "", cpu)) cpu = "native"
}
program == "digits" && /^(accuracy|kernel):/ { print "demo on " cpu ", " $0 }
/^kernel (ran|skipped): / {
  if (!($3 in cpus)) kernels[++count] = $3
  cpus[$3] = cpus[$3] ($2 == "ran:" && !seen[$3, cpu]++ ? " " cpu : "")
}
END {
  for (i = 1; i <= count; i++) {
    where = cpus[kernels[i]]
    missed += where == ""
    lists[where] = lists[where] " " kernels[i]
  }
  wrap = "fmt -w 100"
  for (where in lists) print "\nRan on" (where == "" ? " NO PROCESSOR" : where) ":\n\n " lists[where] | wrap
  close(wrap)
  printf "\n%d of %d registered kernels ran\n", count - missed, count
  exit count == 0 || missed > 0
}

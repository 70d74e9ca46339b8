# HiddenMarkov's EM for a two-state MMPP, from one start and without standard errors. Prints its CPU seconds.
# It takes one sequence, so the caller puts the people's waits end to end.
library(HiddenMarkov)
time <- c(0, read.csv(commandArgs(TRUE)[1])$time)
start <- mmpp(time, matrix(c(-0.01, 0.01, 0.01, -0.01), 2), c(0.5, 0.5), c(0.1, 0.03))
spent <- system.time(BaumWelch(start, bwcontrol(prt = FALSE)))
cat(spent[["user.self"]] + spent[["sys.self"]])

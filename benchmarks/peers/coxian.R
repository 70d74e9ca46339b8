# A 4-phase Coxian in msm, from one start, with standard errors. Prints its CPU seconds.
suppressMessages(library(msm))
los <- read.csv(commandArgs(TRUE)[1])$los
n <- length(los)
long <- data.frame(id = rep(seq_len(n), each = 2), time = c(rbind(0, los)), state = rep(c(1, 5), n))
rates <- matrix(0, 5, 5)
rates[cbind(1:3, 2:4)] <- c(4, 2, 1) / mean(los)
rates[1:4, 5] <- c(1, 1, 0.5, 0.5) / mean(los)
seconds <- system.time(
  fit <- msm(state ~ time, subject = id, data = long, qmatrix = rates, deathexact = 5,
             control = list(fnscale = n, maxit = 1000))
)
cat(sum(seconds[1:2]), "\n")

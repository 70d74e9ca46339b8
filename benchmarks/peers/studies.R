# CPU seconds of one peer, on its second call. Usage: Rscript studies.R rsimsum|SimDesign < estimates.csv
peer <- commandArgs(TRUE)[1]
estimates <- read.csv(file("stdin"))
suppressMessages(library(peer, character.only = TRUE))
work <- if (peer == "rsimsum") {
  function(...) simsum(estimates, estvarname = "estimate", true = 1, se = "se", methodvar = "method", ref = "a")
} else {
  function(replications = 100000) runSimulation(
    createDesign(n = 20), replications,
    generate = function(condition, fixed_objects) rnorm(condition$n),
    analyse = function(condition, dat, fixed_objects) c(estimate = mean(dat), se = sd(dat) / sqrt(20)),
    summarise = function(condition, results, fixed_objects) {
      c(bias = mean(results$estimate), coverage = mean(abs(results$estimate) < 1.96 * results$se))
    },
    verbose = FALSE, save = FALSE
  )
}
invisible(work(100))
cat(sum(system.time(work())[1:2]), "\n")

# CPU seconds for one joint fit with standard errors. Arguments: the peer's model, and a folder of two CSV files.
arguments <- commandArgs(trailingOnly = TRUE)
which <- arguments[1]
suppressMessages(library(if (which == "fastjm") "FastJM" else "JM", character.only = TRUE))
measurements <- read.csv(file.path(arguments[2], "measurements.csv"))
people <- read.csv(file.path(arguments[2], "people.csv"))

seconds <- system.time(if (which == "fastjm") {
  # The nearest that it offers: the random effects themselves enter the hazard.
  fit <- jmcs(measurements, people, y ~ time, ~ time | id, survival::Surv(exit, died) ~ woman + age + woman_age)
} else {
  mixed <- lme(y ~ time, random = ~ time | id, data = measurements, control = lmeControl(opt = "optim"))
  if (which == "weighted") {
    cox <- coxph(Surv(exit, died) ~ woman + age + woman_age, data = people, x = TRUE)
    areas <- ~ 0 + I(1 - exp(-time)) + I(time - 1 + exp(-time))
    fit <- jointModel(mixed, cox, "time", parameterization = "slope", method = "spline-PH-aGH",
                      derivForm = list(fixed = areas, indFixed = 1:2, random = areas, indRandom = 1:2))
  } else {
    cox <- coxph(Surv(exit, died) ~ drug, data = people, x = TRUE)
    fit <- jointModel(mixed, cox, "time", method = "weibull-PH-aGH")
  }
})
cat("\n", seconds[["user.self"]] + seconds[["sys.self"]], "\n")

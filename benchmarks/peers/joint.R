# CPU seconds for one joint fit with standard errors. Arguments: the peer's model, and a folder of two CSV files.
arguments <- commandArgs(trailingOnly = TRUE)
which <- arguments[1]
markers <- list(
  two = list(gaussian = y ~ time + (1 + time | id), gaussian = albumin ~ time + (1 + time | id)),
  binary = list(gaussian = y ~ time + (1 + time | id), binomial = spiders ~ time + (1 | id)),
  count = list(poisson = platelet ~ time + (1 + time | id))
)
markers$three <- c(markers$two, gaussian = log_protime ~ time + (1 + time | id))
package <- if (which == "fastjm") "FastJM" else if (which %in% names(markers)) "gmvjoint" else "JM"
suppressMessages(library(package, character.only = TRUE))
measurements <- read.csv(file.path(arguments[2], "measurements.csv"))
people <- read.csv(file.path(arguments[2], "people.csv"))

seconds <- system.time(if (which == "fastjm") {
  # The nearest that it offers: the random effects themselves enter the hazard.
  fit <- jmcs(measurements, people, y ~ time, ~ time | id, survival::Surv(exit, died) ~ woman + age + woman_age)
} else if (package == "gmvjoint") {
  formulas <- markers[[which]]
  rows <- merge(measurements, transform(people, survtime = exit, status = died))
  rows <- rows[complete.cases(rows[unique(unlist(lapply(formulas, all.vars)))]), ]
  rows <- rows[order(rows$id, rows$time), ]
  fit <- joint(unname(formulas), Surv(survtime, status) ~ drug + age50, rows, as.list(names(formulas)))
} else {
  mixed <- lme(y ~ time, random = ~ time | id, data = measurements, control = lmeControl(opt = "optim"))
  if (which == "weighted") {
    cox <- coxph(Surv(exit, died) ~ woman + age + woman_age, data = people, x = TRUE)
    areas <- ~ 0 + I(1 - exp(-time)) + I(time - 1 + exp(-time))
    fit <- jointModel(mixed, cox, "time", parameterization = "slope", method = "spline-PH-aGH",
                      derivForm = list(fixed = areas, indFixed = 1:2, random = areas, indRandom = 1:2))
  } else if (which == "competing") {
    people$cause <- factor(ifelse(people$cause == "", "alive", people$cause))
    long <- crLong(people, "cause", "alive")
    cox <- coxph(Surv(exit, status2) ~ (drug + age50) * strata + strata(strata), data = long, x = TRUE)
    fit <- jointModel(mixed, cox, "time", method = "spline-PH-aGH", CompRisk = TRUE,
                      interFact = list(value = ~ strata, data = long))
  } else {
    cox <- coxph(Surv(exit, died) ~ drug, data = people, x = TRUE)
    fit <- jointModel(mixed, cox, "time", method = "weibull-PH-aGH")
  }
})
cat("\n", seconds[["user.self"]] + seconds[["sys.self"]], "\n")

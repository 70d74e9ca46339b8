# 30 beds at 90% load with lognormal stays. Prints the CPU seconds for one patient.
suppressMessages(library(simmer))
spread <- sqrt(log1p((8.6 / 7.4)^2))
centre <- log(7.4) - spread^2 / 2
days <- as.numeric(commandArgs(TRUE)[1])
started <- proc.time()
# Stays drawn beforehand spare simmer a call into R for each patient.
n <- round(days * 27 / 7.4)
patients <- data.frame(time = rexp(n, 27 / 7.4), stay = rlnorm(n, centre, spread))
path <- trajectory() |> seize("bed") |> timeout_from_attribute("stay") |> release("bed")
ward <- simmer() |> add_resource("bed", 30, mon = FALSE) |> add_dataframe("p", path, patients) |> run(days)
waits <- with(get_mon_arrivals(ward), end_time - start_time - activity_time)
cat(sum((proc.time() - started)[1:2]) / length(waits))

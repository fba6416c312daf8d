# Print the median processor time of a mixed model's point estimate, and then its coefficients, as one line of numbers.
# The arguments are the package, the table's path, the formula, the family and the number of calls after a first.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
table <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(gsub("C(", "factor(", arguments[3], fixed = TRUE))
family <- sub("logistic", "binomial", arguments[4])
suppressMessages(library(package, character.only = TRUE))

# Neither computes more than the estimate: no standard errors, and no check of the gradient.
estimate <- function() {
  if (package == "glmmTMB") {
    fixef(glmmTMB(formula, table, family = family, se = FALSE))$cond
  } else if (family == "gaussian") {
    fixef(lmer(formula, table, control = lmerControl(calc.derivs = FALSE)))
  } else {
    fixef(glmer(formula, table, family, control = glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)))
  }
}

coefficients <- estimate()
seconds <- numeric()
for (call in seq_len(as.integer(arguments[5]))) {
  seconds[call] <- sum(system.time(coefficients <- estimate())[c("user.self", "sys.self")])
}
cat(median(seconds), coefficients, "\n")

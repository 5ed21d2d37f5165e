// The error function and its complement.

// erf x, for |x| up to 1/2.
fn erf_near_zero(x: f64) -> Pair { return Pair(x, x * erf_rest(x * x)); }

// erfc x, for x from 1/2 to 32.
fn erfc_tail(x: f64) -> Power {
  let gaussian = exp_of_pair(-product(x, x));
  let factor = divide(ordered_sum(1, erfc_rest(f64_div(x - 4, x + 4))), sum(1, 2 * x));
  return Power(multiply(ordered_sum(gaussian.near_one.x, gaussian.near_one.y), factor), gaussian.k);
}

// whole - erfc x, for x from 1/2 on.
fn less_tail(whole: f64, x: f64) -> f64 {
  if exponent(x) >= 3 { return whole; }
  let tail = erfc_tail(x);
  return add(Pair(whole, 0), -tail.near_one * power_of_two(tail.k)).x;
}

fn f64_erf(x: f64) -> f64 {
  if is_nan(x) { return x; }
  if exponent(x) >= -1 { return negated_if(less_tail(1, abs(x)), is_negative(x)); }
  let parts = erf_near_zero(x);
  return parts.x + parts.y;
}

fn f64_erfc(x: f64) -> f64 {
  if is_nan(x) { return x; }
  if exponent(x) < -1 { return add(ONE, -erf_near_zero(x)).x; }
  if is_negative(x) { return less_tail(2, -x); }
  if exponent(x) >= 5 { return 0; }
  return rounded(erfc_tail(x));
}

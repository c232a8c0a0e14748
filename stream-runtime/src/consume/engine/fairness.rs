//! Shares free room among the duties that take entries, in proportion to their weights.

/// Weighted fair queueing: of the takers in line, the one that has taken least for its weight goes next.
pub(super) struct Fairness {
    accounts: Vec<Account>,
    in_line: usize,
    /// The usage of the last taker. No usage stays below this, so a taker earns no credit while it is away.
    least_usage: f64,
}

struct Account {
    weight: f64,
    usage: f64,
    in_line: bool,
}

impl Fairness {
    pub(super) fn new(weights: impl IntoIterator<Item = f64>) -> Self {
        let accounts =
            weights.into_iter().map(|weight| Account { weight: weight.max(1e-3), usage: 0.0, in_line: false });
        Self { accounts: accounts.collect(), in_line: 0, least_usage: 0.0 }
    }

    #[inline]
    pub(super) fn anyone_in_line(&self) -> bool {
        self.in_line > 0
    }

    /// Returns whether it was in line before.
    pub(super) fn set_in_line(&mut self, taker: usize, in_line: bool) -> bool {
        let taker = &mut self.accounts[taker];
        self.in_line = self.in_line + usize::from(in_line) - usize::from(taker.in_line);
        taker.usage = taker.usage.max(self.least_usage);
        std::mem::replace(&mut taker.in_line, in_line)
    }

    pub(super) fn is_next(&self, taker: usize) -> bool {
        let usage = self.accounts[taker].usage.max(self.least_usage);
        !self.accounts.iter().any(|other| other.in_line && other.usage < usage)
    }

    pub(super) fn take(&mut self, taker: usize, entries: usize) {
        let taker = &mut self.accounts[taker];
        self.least_usage = self.least_usage.max(taker.usage);
        taker.usage = self.least_usage + entries as f64 / taker.weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_shared_by_weight_and_absence_earns_no_credit() {
        let mut fairness = Fairness::new([0.75, 0.25]);
        (0..1000).for_each(|_| fairness.take(0, 1));
        (0..2).for_each(|taker| _ = fairness.set_in_line(taker, true));
        let mut taken = [0; 2];
        for _ in 0..400 {
            let next = usize::from(!fairness.is_next(0));
            fairness.take(next, 1);
            taken[next] += 1;
        }
        assert!((99..=101).contains(&taken[1]), "{taken:?}");
    }
}

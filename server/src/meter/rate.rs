//! How many of something there are in a second, of late.

/// A count's weight falls to about a third in so many milliseconds, which is the unit of each time here.
const SPAN: f64 = 3000.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Rate {
    weighted: f64,
    at: i64,
}

impl Rate {
    fn weighted_at(self, now: i64) -> f64 {
        self.weighted * (-(now - self.at).max(0) as f64 / SPAN).exp()
    }

    pub fn add(&mut self, count: u64, now: i64) {
        *self = Self { weighted: self.weighted_at(now) + count as f64, at: now };
    }

    pub fn per_second(self, now: i64) -> f64 {
        self.weighted_at(now) * 1000.0 / SPAN
    }
}

//! Exponential backoff with jitter.

use std::time::Duration;

/// Delays that double up to a maximum. Each is cut by up to half at random, so that the workers of
/// a fleet do not all retry at the same moment.
pub struct BackOff {
    next: Duration,
    max: Duration,
}

impl BackOff {
    /// Starts with a delay of `first`, and never waits longer than `max`.
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { next: first.min(max), max }
    }

    /// Sleeps for the next delay.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    fn next_delay(&mut self) -> Duration {
        let delay = self.next.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.max);
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_and_differ_between_workers() {
        fastrand::seed(1);
        let [one, other] = [(); 2].map(|()| {
            let mut backoff = BackOff::new(Duration::from_secs(2), Duration::from_secs(20));
            [(); 6].map(|()| backoff.next_delay().as_secs_f64())
        });
        assert_ne!(one, other);
        for (delay, max) in one.into_iter().zip([2.0, 4.0, 8.0, 16.0, 20.0, 20.0]) {
            assert!((max / 2.0..=max).contains(&delay), "{one:?}");
        }
    }
}

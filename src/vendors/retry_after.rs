//! `Retry-After`, which is read of every vendor.

use std::time::Duration;

use super::reply::{Reply, http_date, seconds};
use crate::limiter;

pub fn pause(reply: &Reply) -> Option<limiter::Duration> {
    let finer = ["retry-after-ms", "x-ms-retry-after-ms"]
        .into_iter()
        .find_map(|name| reply.after(seconds(reply.text(name)?)? / 1000, Duration::ZERO));
    let end = finer.or_else(|| {
        let text = reply.text("retry-after")?;
        match seconds(text) {
            Some(length) => reply.after(length, Duration::ZERO),
            None => reply.at(http_date(text)?, Duration::ZERO),
        }
    });
    Some(end?.time_left()).filter(|pause| !pause.is_zero())
}

#[cfg(test)]
mod tests {
    use crate::{config::Vendor, vendors::tests::*};

    fn pause_ms(status: u16, lines: Lines) -> Option<u64> {
        report_of(Vendor::Auto, status, lines).pause.map(|pause| pause.as_millis())
    }

    #[test]
    fn every_form_is_read() {
        for (text, ms) in [
            ("2", Some(2000)),
            ("1.5", Some(1500)),
            ("86400", Some(86_400_000)),
            ("Fri, 15 Jan 2027 08:00:10 GMT", Some(9750)),
            ("Friday, 15-Jan-27 08:00:10 GMT", Some(9750)),
            ("Fri Jan 15 08:00:10 2027", Some(9750)),
            ("Fri, 15 Jan 2027 07:00:00 GMT", None),
            ("0", None),
            ("-1", None),
            ("inf", None),
            ("99999999999999999999999", None),
        ] {
            assert_eq!(pause_ms(429, &[("retry-after", text)]), ms, "{text}");
        }
        assert_eq!(pause_ms(503, &[("retry-after", "1"), ("retry-after-ms", "20")]), Some(20));
        for status in [200, 301, 403] {
            assert_eq!(pause_ms(status, &[("retry-after", "1")]), None);
        }
    }

    #[test]
    fn a_date_is_measured_on_the_vendors_clock_when_ours_differs() {
        let lines = [
            ("date", "Fri, 15 Jan 2027 07:00:00 GMT"),
            ("retry-after", "Fri, 15 Jan 2027 07:00:05 GMT"),
        ];
        assert_eq!(pause_ms(429, &lines), Some(5000));
    }
}

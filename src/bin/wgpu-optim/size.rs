//! Counts as people type them.

/// Reads 16777216, 16,777,216, 16M, 1e8 or 2^24. K, M and G are powers of 1024.
pub fn parse(text: &str) -> Result<u64, String> {
    let plain = text.trim().replace([',', '_'], "").to_lowercase();
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let suffixed = ["k", "m", "g"].into_iter().zip(1..).find_map(|(suffix, power)| {
        Some(number(plain.strip_suffix(suffix)?)? * 1024f64.powi(power))
    });
    let value = match plain.split_once('^') {
        Some((base, power)) => {
            number(base).zip(number(power)).map(|(base, power)| base.powf(power))
        }
        None => suffixed.or_else(|| number(&plain)),
    };
    let whole = value.filter(|value| value.fract() == 0.0 && (1.0..=2f64.powi(53)).contains(value));
    whole.map(|value| value as u64).ok_or_else(|| {
        "give a whole number from 1 to 2^53, such as 16777216, 16M, 1e8 or 2^24".into()
    })
}

/// A power of two as such, and any other count in full.
pub fn format(count: u64) -> String {
    if count.is_power_of_two() && count >= 1024 {
        format!("2^{}", count.ilog2())
    } else {
        count.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_form_is_read() {
        for text in
            ["16777216", "16,777,216", "16_777_216", "16M", "16m", "16384K", "2^24", " 2^24 "]
        {
            assert_eq!(parse(text), Ok(1 << 24), "{text}");
        }
        assert_eq!((parse("1e8"), parse("1.5G")), (Ok(100_000_000), Ok(3 << 29)));
    }

    #[test]
    fn what_is_no_count_is_refused() {
        for text in ["", "0", "-1", "1.5", "M", "2^", "2^64", "1e30", "nan", "inf", "12x"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

//! Kubernetes quantities, read in integers so that no amount passes through a float.

use serde_json::Value;

const LONGEST: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write it like 500m, 2 or 10Gi")]
    Malformed(String),
    #[error("{0:?} is negative")]
    Negative(String),
    #[error("{0:?} is too large")]
    TooLarge(String),
}

/// Reads a JSON string or number, counting in units of 10^-`decimals` and rounding up as Kubernetes does.
pub fn from_json(value: &Value, decimals: i32) -> Result<i64, QuantityError> {
    match value {
        Value::String(text) => parse(text, decimals),
        other => parse(&other.to_string(), decimals),
    }
}

pub fn parse(text: &str, decimals: i32) -> Result<i64, QuantityError> {
    let shown = || text.chars().take(LONGEST).collect::<String>();
    let malformed = || QuantityError::Malformed(shown());
    let too_large = || QuantityError::TooLarge(shown());
    if text.len() > LONGEST {
        return Err(malformed());
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(malformed());
    }
    let (twos, tens) = scale(suffix).ok_or_else(malformed)?;
    let fraction = fraction.trim_end_matches('0');
    let digits: u128 = format!("0{whole}{fraction}").parse().map_err(|_| too_large())?;
    if digits == 0 {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(QuantityError::Negative(shown()));
    }
    let scaled = digits.checked_mul(1 << twos).ok_or_else(too_large)?;
    let exponent = tens.saturating_add(decimals).saturating_sub(fraction.len() as i32);
    let power = 10u128.checked_pow(exponent.unsigned_abs());
    let amount = if exponent >= 0 {
        power
            .and_then(|power| scaled.checked_mul(power))
            .ok_or_else(too_large)?
    } else {
        power.map_or(1, |power| scaled.div_ceil(power))
    };
    i64::try_from(amount).map_err(|_| too_large())
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some((10 * (step as u32 + 1), 0));
    }
    match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .iter()
        .position(|known| *known == suffix)
    {
        Some(step) => Some((0, 3 * step as i32 - 9)),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Each suffix with the amount that it stands for.
fn units(suffixes: [&'static str; 6], base: i64) -> impl Iterator<Item = (&'static str, i64)> {
    suffixes.into_iter().zip((1..=6).map(move |step| base.pow(step)))
}

/// The shortest exact spelling of a whole amount.
pub fn format_whole(amount: i64) -> String {
    let exact = units(BINARY, 1024)
        .chain(units(["k", "M", "G", "T", "P", "E"], 1000))
        .filter(|(_, unit)| amount != 0 && amount % unit == 0);
    match exact.max_by_key(|(_, unit)| *unit) {
        Some((suffix, unit)) => format!("{}{suffix}", amount / unit),
        None => amount.to_string(),
    }
}

/// An amount for people to read: exact if that is short, and otherwise rounded up to a tenth of its unit.
pub fn format_readable(amount: i64) -> String {
    const MOST_DIGITS: usize = 5;
    let exact = format_whole(amount);
    if exact.bytes().filter(u8::is_ascii_digit).count() <= MOST_DIGITS {
        return exact;
    }
    let amount = u128::from(amount.unsigned_abs());
    let mut units = units(BINARY, 1024).map(|(suffix, unit)| (suffix, u128::from(unit.unsigned_abs())));
    let (suffix, unit) = units.find(|(_, unit)| amount < unit * 1024).unwrap_or(("", 1));
    let tenths = (amount * 10).div_ceil(unit);
    match tenths % 10 {
        0 => format!("{}{suffix}", tenths / 10),
        rest => format!("{}.{rest}{suffix}", tenths / 10),
    }
}

pub fn format_milli(amount: i64) -> String {
    if amount % 1000 == 0 {
        (amount / 1000).to_string()
    } else {
        format!("{amount}m")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_spelling_that_a_pod_accepts_is_exact() {
        for (value, milli) in [
            (json!("500m"), 500),
            (json!(0.5), 500),
            (json!(".5"), 500),
            (json!("+2."), 2000),
            (json!(1), 1000),
            (json!(0.1), 100),
            (json!("1e3"), 1_000_000),
            (json!("1n"), 1),
            (json!("1.5Ki"), 1_536_000),
            (json!("1G"), 1_000_000_000_000),
        ] {
            assert_eq!(from_json(&value, 3), Ok(milli), "{value}");
        }
        assert_eq!(parse("9007199254740993", 0), Ok(9_007_199_254_740_993));
        assert_eq!(parse("1E", 0), Ok(10i64.pow(18)));
    }

    #[test]
    fn bad_quantities_name_their_fault() {
        for text in ["", "1GB", "1gi", "1 Gi", "Gi", "1.2.3", "1e", "--1", "٣"] {
            assert_eq!(parse(text, 0), Err(QuantityError::Malformed(text.into())));
        }
        for text in [
            "8Ei",
            "1e19",
            "1e2147483647",
            "99999999999999999999999999999999999999999",
        ] {
            assert_eq!(parse(text, 0), Err(QuantityError::TooLarge(text.into())));
        }
        assert_eq!(parse("-1Gi", 0).unwrap_err().to_string(), "\"-1Gi\" is negative");
    }

    #[test]
    fn an_amount_in_a_message_is_short_and_never_less_than_the_truth() {
        for (amount, text) in [
            (0, "0"),
            (1536 << 20, "1536Mi"),
            (1_500_000_000, "1500M"),
            (123_456_789, "117.8Mi"),
            (8_070_450_455_306_567_681, "7Ei"),
            (i64::MAX, "8Ei"),
        ] {
            assert_eq!(format_readable(amount), text);
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let amount = random.i64(0..4096) * [1, 1000, 1 << 20, 1_000_000_000, 1 << 40][random.usize(..5)];
            assert_eq!(parse(&format_whole(amount), 0), Ok(amount));
            assert_eq!(parse(&format_milli(amount), 3), Ok(amount));
        }
        assert_eq!(format_whole(5 << 30), "5Gi");
        assert_eq!(format_whole(1_000_000_000), "1G");
    }
}

//! Digits of pi, as work that really uses a core.

/// The first `count` digits, by the spigot of Rabinowitz and Wagon. The time grows as its square.
pub(crate) fn digits(count: usize) -> String {
    // A few more are worked out, since a later carry can change the last ones.
    let computed = count + 8;
    let mut remainders = vec![2_u64; computed * 10 / 3 + 1];
    let mut digits = Vec::with_capacity(computed);
    for _ in 0..computed {
        let mut carry = 0;
        for (place, remainder) in remainders.iter_mut().enumerate().skip(1).rev() {
            let (value, base) = (*remainder * 10 + carry, 2 * place as u64 + 1);
            (*remainder, carry) = (value % base, value / base * place as u64);
        }
        let value = remainders[0] * 10 + carry;
        remainders[0] = value % 10;
        digits.push((value / 10) as u8);
    }
    for place in (1..computed).rev() {
        digits[place - 1] += digits[place] / 10;
        digits[place] %= 10;
    }
    digits[..count].iter().map(|digit| char::from(b'0' + digit)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digits_are_right_up_to_the_six_nines() {
        let digits = super::digits(768);
        assert!(digits.starts_with("314159265358979323846264338327950288"));
        assert!(digits.ends_with("1134999999"));
    }
}

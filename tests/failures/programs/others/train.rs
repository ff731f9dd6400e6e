fn main() {
    let rate: f64 = "fast".parse().expect("the rate is no number");
    println!("{rate}");
}

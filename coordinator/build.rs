fn main() {
    // The dashboard is built into the binary, and cargo would not notice a new file.
    println!("cargo::rerun-if-changed=web");
}

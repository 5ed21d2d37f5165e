// The prices of European calls and puts.

struct Params {
    count: u32,
    rate: f32,
    volatility: f32,
}

@group(0) @binding(0) var<storage, read> prices: array<f32>;
@group(0) @binding(1) var<storage, read> strikes: array<f32>;
@group(0) @binding(2) var<storage, read> years: array<f32>;
@group(0) @binding(3) var<storage, read_write> calls: array<f32>;
@group(0) @binding(4) var<storage, read_write> puts: array<f32>;
@group(0) @binding(5) var<uniform> p: Params;

// The normal distribution function, to 7 decimal places.
fn normal(d: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.2316419 * abs(d));
    let series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
    let tail = 0.39894228 * exp(-0.5 * d * d) * series;
    if d > 0.0 {
        return 1.0 - tail;
    }
    return tail;
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let i = id.x;
    if i < p.count {
        let spread = p.volatility * sqrt(years[i]);
        let d1 = (log(prices[i] / strikes[i]) + (p.rate + 0.5 * p.volatility * p.volatility) * years[i]) / spread;
        let d2 = d1 - spread;
        let discounted = strikes[i] * exp(-p.rate * years[i]);
        calls[i] = prices[i] * normal(d1) - discounted * normal(d2);
        puts[i] = discounted * (1.0 - normal(d2)) - prices[i] * (1.0 - normal(d1));
    }
}

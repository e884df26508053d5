@group(0) @binding(0) var<storage, read> x0: array<vec4<f32>>;  // f32[1,2,1]
@group(0) @binding(1) var<storage, read> w0: array<f32>;  // f32[4,2]
@group(0) @binding(2) var<storage, read_write> y0: array<f32>;  // f32[1,1,4]

fn multiply_add(a: vec4f, b: vec4f, sum: f32) -> f32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn left_prologue(batch: u32, m: u32, k: u32) -> array<vec4f, 1> {
  let v0 = x0[0u];
  return array(select(vec4f(0f), v0, k * 4u + vec4u(0, 1, 2, 3) < vec4u(2)));
}

fn dots(batch: u32, n: u32, k: u32, left0: array<vec4f, 1>) -> array<f32, 1> {
  let v0 = w0[n * 2u];
  let v1 = w0[n * 2u + 1u];
  let v2 = w0[n * 2u + 2u];
  let v3 = w0[n * 2u + 3u];
  let v4 = vec4f(v0, v1, v2, v3);
  let v5 = select(vec4f(0f), v4, k * 4u + vec4u(0, 1, 2, 3) < vec4u(2));
  let v6 = dot(left0[0], v5);
  return array(v6);
}

fn epilogue(batch: u32, m: u32, n: u32, product0: f32) {
  y0[n] = product0;
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
  let workgroup = id.x;
  let item = workgroup * 64u + thread;
  let batch = 0u;
  let block = min(item, 3u);
  let band = 0u;
  let m0 = band;
  let n0 = block;
  var sum0_0_0 = 0f;
  {
    let k = 0u;
    let left0 = left_prologue(batch, m0, k);
    let products0 = dots(batch, n0, k, left0);
    sum0_0_0 += products0[0];
  }
  if (item < 4u) {
    {
      let cell = 0u;
      let m = band * 1u + cell / 1u;
      let n = block * 1u + cell % 1u;
      var total0 = sum0_0_0;
      epilogue(batch, m, n, total0);
    }
  }
}

// Clocks a design until the standard input closes, so that it cannot outlive the process that started it.
// Its one optional argument is a VCD file to write.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>

#include "Vtop.h"
#include "verilated_vcd_c.h"

static std::atomic<bool> is_orphaned{false};

int main(int argc, char **argv) {
  VerilatedContext context;
  context.traceEverOn(argc > 1);
  auto top = std::make_unique<Vtop>(&context);
  VerilatedVcdC waveform;
  if (argc > 1) {
    top->trace(&waveform, 99);
    waveform.open(argv[1]);
  }
  std::thread([] {
    while (std::getchar() != EOF) {
    }
    is_orphaned = true;
  }).detach();

  for (uint64_t tick = 0; !is_orphaned && !context.gotFinish(); tick++) {
    top->clk = tick % 2;
    top->rst = tick < 8;
    top->eval();
    if (argc > 1)
      waveform.dump(tick);
  }
  waveform.close();
  // The destructors would wait for ESI's server, and for the thread that reads.
  std::_Exit(0);
}

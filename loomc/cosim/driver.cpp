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
  // What the design prints is seen at once, and survives a crash.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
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
    context.time(tick);
    top->clk = tick % 2;
    top->rst = tick < 8;
    top->eval();
    if (argc > 1)
      waveform.dump(tick);
  }
  waveform.close();
  std::fflush(stdout);
  // The destructors would wait for ESI's server, and for the thread that reads.
  std::_Exit(0);
}

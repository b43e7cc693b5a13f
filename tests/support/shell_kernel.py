"""A real Jupyter kernel in another language: one bash process runs the cells."""

import subprocess

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

END = "end of cell"


class ShellKernel(Kernel):
    implementation = implementation_version = banner = "shell"
    language_info = {"name": "bash"}  # noqa: RUF012
    bash = None

    async def do_execute(self, code, silent, store_history=True, user_expressions=None, allow_stdin=False):
        self.bash = self.bash or subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(f"{code}\necho {END}", file=self.bash.stdin, flush=True)
        for line in iter(self.bash.stdout.readline, f"{END}\n"):
            self.send_response(self.iopub_socket, "stream", {"name": "stdout", "text": line})
        return {"status": "ok", "execution_count": self.execution_count}

    async def do_shutdown(self, restart):
        self.bash.communicate()
        return {"status": "ok", "restart": restart}


if __name__ == "__main__":
    IPKernelApp.launch_instance(kernel_class=ShellKernel)

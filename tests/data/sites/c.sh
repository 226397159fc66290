#SBATCH --job-name CudaJob ## what the queue calls it
#SBATCH --output results/result.out ## the output's file
#SBATCH --partition openlab-queue ## the lab's partition
#SBATCH --ntasks 1 ## tasks
#SBATCH --gres=gpu:3 ## GPUs
#SBATCH --time 0-00:10:00 ## D-HH:MM:SS

singularity exec -B ./code:/code -B ./data:/data --nv x.sif python3 /code/train.py

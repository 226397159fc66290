#!/bin/bash
#SBATCH --job-name="memtest"
#SBATCH --partition=gpu-gen
#SBATCH --account=normal
#SBATCH --gres=gpu:rtx6000:1
#SBATCH --time=00:10:00
#SBATCH --mem-per-cpu=2000
#SBATCH --output=stdout-%x_%j.log

module load cuda/12.0.0
srun ./memtestG80
